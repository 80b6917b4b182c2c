"""Finding a Unity build's executable, and saying in advance why it would not start."""

import io
import os
import shlex
import sys
from pathlib import Path

from tennis_lab.errors import PlayerError

SUFFIXES = {"Linux": (".x86_64", ".x86"), "macOS": (".app",), "Windows": (".exe",)}
SYSTEM_OF = {suffix: system for system, suffixes in SUFFIXES.items() for suffix in suffixes}
MAGIC = {
    "Linux": (b"\x7fELF",),
    "macOS": (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"\xca\xfe\xba\xbe"),
    "Windows": (b"MZ",),
}
PathLike = str | os.PathLike[str]


def this_system() -> str:
    return {"darwin": "macOS", "win32": "Windows"}.get(sys.platform, "Linux")


def _builds_in(folder: Path) -> list[Path]:
    found = (path for path in sorted(folder.glob("*")) if path.suffix in SYSTEM_OF)
    return [path for path in found if not path.name.startswith(("UnityCrashHandler", "."))]


def _candidates(name: PathLike) -> list[Path]:
    """Builds for any system that a name may mean: with any suffix or none, or their folder."""
    path = Path(os.fspath(name).strip()).expanduser()
    stem = path.with_suffix("") if path.suffix in SYSTEM_OF else path
    found = [each for suffix in SYSTEM_OF if (each := Path(f"{stem}{suffix}")).exists()]
    if found or path.is_file():
        return found or [path]
    # Unzipping often makes a folder inside a folder of the same name.
    return _builds_in(path) or _builds_in(path / path.name)


def build_exists(name: PathLike) -> bool:
    return bool(os.fspath(name).strip()) and bool(_candidates(name))


def other_system(name: PathLike) -> str | None:
    """The system that the builds of this name are for, if none is for this one."""
    systems = []
    for path in _candidates(name):
        with path.open("rb") if path.is_file() else io.BytesIO() as file:
            start = file.read(4)
        by_content = [system for system, magic in MAGIC.items() if start.startswith(magic)]
        systems.append([*by_content, SYSTEM_OF.get(path.suffix, this_system())][0])
    return systems[0] if systems and this_system() not in systems else None


def _wrong_system(path: Path, built_for: str, system: str) -> PlayerError:
    return PlayerError(f"{path} is a build for {built_for}. Download the one for {system}.")


def _inside_bundle(bundle: Path) -> Path:
    programs = sorted((bundle / "Contents" / "MacOS").glob("[!.]*"))
    if not programs:
        raise PlayerError(f"{bundle} has no program in Contents/MacOS. Unzip it again.")
    return next((each for each in programs if each.name == bundle.stem), programs[0])


def find_executable(name: PathLike) -> Path:
    """The program to launch on this system."""
    system, found = this_system(), _candidates(name)
    if not found:
        raise PlayerError(f"There is no Unity build at {os.fspath(name)}.")
    native = [path for path in found if SYSTEM_OF.get(path.suffix, system) == system]
    if not native:
        raise _wrong_system(found[0], SYSTEM_OF[found[0].suffix], system)
    if len({path.stem for path in native}) > 1:
        raise PlayerError(f"{name} holds several builds. Name one: {', '.join(map(str, native))}.")
    build = max(native, key=lambda path: path.suffix == ".x86_64")
    program = _inside_bundle(build) if build.suffix == ".app" else build

    with program.open("rb") as file:
        start = file.read(4)
    if start.startswith(b"PK"):
        raise PlayerError(f"{program} is a zip archive. Unzip it, and give the folder.")
    for built_for, magic in MAGIC.items():
        if built_for != system and start.startswith(magic):
            raise _wrong_system(program, built_for, system)
    if system != "Windows" and not os.access(program, os.X_OK):
        raise PlayerError(
            f"{program} lacks the execute bit. Run: chmod +x {shlex.quote(str(program))}"
        )
    data = program.with_name(f"{program.stem}_Data")
    # A launcher script may keep the game elsewhere, and a macOS bundle has it inside.
    if system != "macOS" and start.startswith(MAGIC[system]) and not data.is_dir():
        raise PlayerError(f"{data} is missing. Unzip the whole build, not the program alone.")
    return program.absolute()


def hints() -> list[str]:
    """Likely causes, for a player that has failed to start."""
    if this_system() == "macOS":
        return [
            "macOS quarantines downloaded programs, and Udacity's are for Intel, so Apple Silicon "
            "needs Rosetta. docs/unity.md has both steps."
        ]
    return []
