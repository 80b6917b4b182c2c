"""Whether the code that runs is the code that a compiled twin equals.

equality.json holds a digest of each definition that a twin stands in for. After changing one,
change the twin to match, see that its tests pass, and run this module to record the digests.
"""

import importlib
import json
from pathlib import Path

from tennis_lab.provenance.modules import running
from tennis_lab.provenance.sources import definitions

RECORD = Path(__file__).with_suffix(".json")
LAB = "tennis_lab.learners"
MODULES = {
    "maddpg": ("tennis_agents", f"{LAB}.extended", f"{LAB}.exploration", f"{LAB}.networks"),
    "dqn": ("tennis_agents", f"{LAB}.dqn", f"{LAB}.q_networks"),
    "tennis": ("tennis_lab.envs.tennis.game", "tennis_lab.envs.contract"),
}
UNUSED = {"dqn": ("MADDPG", "Agent", "Actor", "Critic", "OUNoise", "perceptron", "actor_loss")}


def changes_to(twin: str) -> list[str]:
    """What has been edited or patched, in words. The twin may stand in only if this is empty."""
    recorded, found = json.loads(RECORD.read_bytes()), []
    for module in MODULES[twin]:
        source, patches, _ = running(importlib.import_module(module))
        before, now = recorded[module], definitions(source, False)
        edited = [name for name in now | before if now.get(name) != before.get(name)]
        changed = dict.fromkeys([*edited, *patches])
        if names := [x for x in changed if x.partition(".")[0] not in UNUSED.get(twin, ())]:
            listed = ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)
            found.append(f"{listed} changed in {module.rpartition('.')[2]}.py")
    return found


def present_digests() -> dict[str, dict[str, str]]:
    modules = sorted({module for each in MODULES.values() for module in each})
    return {x: definitions(running(importlib.import_module(x)).source, False) for x in modules}


if __name__ == "__main__":
    RECORD.write_text(json.dumps(present_digests(), indent=1) + "\n")
