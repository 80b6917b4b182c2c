"""The learner contract, what extends the helper module, and DQN."""
