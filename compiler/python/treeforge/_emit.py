"""`emit`"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, overload

from typing_extensions import Unpack

from treeforge._options import CommonOptions, FilePath, check_keywords
from treeforge._policy import Policy
from treeforge._session import Plant, Session


class EmitOptions(CommonOptions, total=False):
    """How a policy is compiled."""

    name: str | None
    fixed: bool
    fmi_version: Literal[2, 3] | None
    scales: Mapping[str, float | tuple[float, float]] | None
    make_env: Plant | None


@overload
def emit(
    policy: Policy | FilePath,
    to: Literal["rust", "c", "python"],
    path: FilePath | None = None,
    **options: Unpack[EmitOptions],
) -> str: ...
@overload
def emit(
    policy: Policy | FilePath, to: Literal["blob", "fmu"], path: FilePath | None = None, **options: Unpack[EmitOptions]
) -> bytes: ...
def emit(
    policy: Policy | FilePath, to: str, path: FilePath | None = None, **options: Unpack[EmitOptions]
) -> str | bytes:
    """Compiles `policy`, and returns the source text or the bytes. Given `path`, it also writes them there."""
    check_keywords("emit", options, EmitOptions)
    settings: dict[str, Any] = dict(options)
    scales = (options.get("scales") or {}).items()
    settings["scales"] = [
        f"{name}={','.join(map(str, scale if isinstance(scale, tuple | list) else [scale]))}" for name, scale in scales
    ]
    with Session() as session:
        if (make_env := options.get("make_env")) is not None:
            settings["make_env"] = session.name_plant(make_env, settings)
        output = Path(path) if path is not None else session.path / "policy"
        session.run_command("emit", [session.name_policy(policy)], settings | {"to": to, "output": output})
        content = output.read_bytes()
    return content if to.lower() in ("blob", "fmu") else content.decode()
