"""A policy: its text, its picture and its decisions."""

import contextlib
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from treeforge._command import Json, run_command
from treeforge._decisions import Array, Decider
from treeforge._errors import InputError
from treeforge._layout import build_action, count_numbers, parse_layout, read_rows
from treeforge._options import FilePath


def write_file(path: Path, content: bytes) -> None:
    """Writes atomically, through a symbolic link if `path` is one."""
    path = path.resolve()
    temporary_path = path.with_name(f".treeforge-{secrets.token_hex(8)}")
    try:
        temporary_path.write_bytes(content)
        os.replace(temporary_path, path)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


@contextlib.contextmanager
def write_temporary_policy(text: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="treeforge-") as directory:
        path = Path(directory, "text.policy")
        path.write_bytes(text.encode())
        yield path


def inspect_policy(path: Path, directory: Path) -> tuple[Json, str]:
    """What `show` says of the policy at `path`, and its emitted Python, for which it writes into `directory`."""
    description = run_command(["show", "--as=svg", "--", str(path)])
    run_command(["emit", f"--output={directory / 'policy.py'}", "--", str(path)])
    return description, (directory / "policy.py").read_text(encoding="utf-8")


class Policy:
    """A controller, from the `text` of a `.policy` file. It decides bit for bit as its emitted code does."""

    def __init__(self, text: str) -> None:
        with write_temporary_policy(text) as path:
            self.__setstate__((text, *inspect_policy(path, path.parent), None))

    def __getstate__(self) -> tuple[str, Json, str, str | None]:
        return self._text, self._description, self._source, self._path

    def __setstate__(self, state: tuple[str, Json, str, str | None]) -> None:
        self._text, self._description, self._source, self._path = state
        self._decider = decider = Decider(self._source)
        self._is_shield = bool(re.search(r"^allowed\s", self._description["policy"], re.MULTILINE))
        self._states: list[object] = []
        try:
            self._observation_space, self._action_space = parse_layout(self._text)
            self._check_layout()
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise InputError(f"the policy's `# layout:` comment is invalid ({error}): correct or remove it") from None
        space = self._observation_space or {"shape": [len(decider.input_names)]}
        # An array of this shape is one row as it stands.
        is_vector = len(space.get("shape", ())) == 1 and not space.get("is_one_hot") and not self._is_shield
        self._vector_shape = tuple(space["shape"]) if is_vector else None
        has_scalar_actions = not decider.has_outputs and (self._action_space or {"is_scalar": True}).get("is_scalar")
        self._scalar_actions = (
            list(self._convert_decisions(np.arange(len(decider.control_names))))
            if has_scalar_actions and decider.action_values.ndim == 1
            else None
        )

    def _check_layout(self) -> None:
        decider = self._decider
        action_width = len(decider.control_names) if decider.has_outputs else decider.action_values[0].size
        for space, count in [(self._observation_space, len(decider.input_names)), (self._action_space, action_width)]:
            if space is not None and count_numbers(space) != count:
                raise ValueError(f"it describes {count_numbers(space)} numbers where the policy has {count}")
        if self._action_space is not None:
            build_action(self._action_space, np.zeros(action_width))

    @property
    def text(self) -> str:
        """The content of its `.policy` file."""
        return self._text

    @property
    def input_names(self) -> list[str]:
        return list(self._decider.input_names)

    @property
    def action_names(self) -> list[str]:
        """The names of its actions, or of its outputs."""
        return list(self._decider.control_names)

    @property
    def splits(self) -> int:
        """The number of conditions in its tree."""
        return int(self._description["splits"])

    @property
    def complexity(self) -> float:
        """Custode and Iacca's complexity M."""
        return float(self._description["complexity"])

    @property
    def is_stateful(self) -> bool:
        """Whether a decision depends on earlier steps, so that each episode needs `reset`."""
        return self._decider.create_state is not None

    def reset(self) -> None:
        """Starts a new episode, for every row of a batch."""
        self._states = []

    def predict(
        self,
        observation: object,
        state: object = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
    ) -> tuple[Any, None]:
        """Returns `(action, None)` for an observation, or for a batch of them along the first axis.

        The policy keeps one state for each row, and resets those for which `episode_start` is true. `state` and
        `deterministic` are in Stable-Baselines3's signature, and have no effect.
        """
        decider = self._decider
        if (
            type(observation) is np.ndarray
            and observation.shape == self._vector_shape
            and observation.dtype.kind == "f"
        ):
            inputs = observation.tolist()
        else:
            rows, is_batch = self._read_rows(observation, episode_start)
            if is_batch:
                decisions = decider.decide_rows(rows, self._prepare_states(len(rows), episode_start))
                return self._convert_decisions(decisions), None
            inputs = rows[0].tolist()
        if decider.create_state is None:
            decision = decider.decide(inputs)
        else:
            decision = decider.decide(self._prepare_states(1, episode_start)[0], inputs)
        if self._scalar_actions:
            return self._scalar_actions[decision], None
        return self._convert_decisions(np.array(decision, decider.dtype)), None

    def _read_rows(self, observation: object, episode_start: ArrayLike | None) -> tuple[Array, bool]:
        if self._is_shield:
            raise InputError("the policy is a shield, which allows a set of actions and chooses none")
        names = self._decider.input_names
        try:
            return read_rows(self._observation_space, observation, names, episode_start is not None)
        except (LookupError, TypeError, ValueError) as error:
            is_reset_result = isinstance(observation, tuple) and any(isinstance(item, dict) for item in observation[1:])
            cause = "it looks like the `(observation, info)` of `reset`" if is_reset_result else error
            cause = f"it has no key {error}" if isinstance(error, KeyError) else cause
            raise InputError(
                f"`observation` must hold the {len(names)} inputs {', '.join(names)}, but {cause}"
            ) from None

    def _prepare_states(self, row_count: int, episode_start: ArrayLike | None) -> list[object]:
        create_state = self._decider.create_state
        if create_state is None:
            return []
        if episode_start is not None and np.size(episode_start) not in (1, row_count):
            raise InputError(f"`episode_start` has {np.size(episode_start)} values for {row_count} observations")
        if len(self._states) != row_count:
            self._states = [create_state() for _ in range(row_count)]
        elif episode_start is not None:
            for index in np.flatnonzero(np.broadcast_to(np.ravel(episode_start), row_count)):
                self._states[index] = create_state()
        return self._states

    def _convert_decisions(self, decisions: Array) -> Any:
        decider, space = self._decider, self._action_space
        values = decisions if decider.has_outputs else decider.action_values.take(decisions, axis=0)
        if space is None:
            return values
        return build_action(
            space, values if decider.has_outputs or decider.action_values.ndim > 1 else values[..., None]
        )

    def save(self, path: FilePath) -> None:
        """Writes `text` to `path`, in place of any file there."""
        write_file(Path(path), self._text.encode())

    def _find_source_path(self) -> str | None:
        """The file that it was loaded from, if that is unchanged. A relative `env` line starts from there."""
        with contextlib.suppress(OSError, ValueError):
            if self._path and Path(self._path).read_text(encoding="utf-8") == self._text:
                return self._path
        return None

    def _repr_svg_(self) -> str:
        return str(self._description["text"])

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Policy({self._text!r})"

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        printer.text(self._text)

    def __eq__(self, other: object) -> bool:
        """Comments are ignored."""
        return isinstance(other, Policy) and self._description["policy"] == other._description["policy"]

    def __hash__(self) -> int:
        return hash(self._description["policy"])


def load(path: FilePath) -> Policy:
    """Reads a `.policy` file, a floating-point blob, or the best policy in a run's directory."""
    path = Path(path)
    path = path / "best.policy" if path.is_dir() else path
    with tempfile.TemporaryDirectory(prefix="treeforge-") as directory:
        description, source = inspect_policy(path, Path(directory))
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    # A blob, or text in another encoding, is kept as the command prints it.
    text = text if re.fullmatch(r"[^\x00-\x08\ufeff]*", text) else description["policy"]
    policy = Policy.__new__(Policy)
    policy.__setstate__((text, description, source, str(path.resolve())))
    return policy
