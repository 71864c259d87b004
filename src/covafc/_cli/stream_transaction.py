"""The update of an output file and a stream state as one transaction.

The output is written under a staging name, the state is replaced, and the staged file is renamed. Replacing the state
is the commit. The state records the run, so the next run can complete a rename that a crash prevented.
"""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from covafc._cli.console import Console
from covafc._io import write_table
from covafc._io.checksummed_json import compute_checksum
from covafc._online.assigner import OnlineAssigner
from covafc._online.serialization import STATE_FORMAT, RunRecord
from covafc._segmenter.segmenter import Segmenter
from covafc._table.table import TableSource
from covafc._utils.formatting import quote_value


@dataclass(frozen=True, eq=False)
class StreamTransaction:
    """A locked state file. `runs` are the committed runs, oldest first."""

    state_path: Path
    assigner: OnlineAssigner
    runs: list[RunRecord]

    def find_run(self, input_digests: Sequence[str]) -> RunRecord | None:
        """Return the latest run that read one of these files."""
        return next((run for run in reversed(self.runs) if not set(run["inputs"]).isdisjoint(input_digests)), None)

    def commit_run(
        self, labeled_table: TableSource, output_path: Path, input_digests: list[str], n_misses: int
    ) -> None:
        """Write `labeled_table`, and the state of `assigner`, which has labeled it."""
        runs = [*self.runs, RunRecord(inputs=input_digests, output=str(output_path.absolute()), n_misses=n_misses)]
        staging_path = _get_staging_path(runs)
        try:
            staging_path.touch()
            if output_path.exists():
                shutil.copymode(output_path, staging_path)
            write_table(labeled_table, staging_path)
            self.assigner._runs = runs
            self.assigner.save(self.state_path)
        except BaseException:
            # An interrupt can arrive just after the commit, so only the file tells whether it happened.
            if not (self.state_path.exists() and STATE_FORMAT.read_content(self.state_path)["runs"] == runs):
                staging_path.unlink(missing_ok=True)
            raise
        _publish_output(runs)


@contextmanager
def open_stream(state_path: Path, model: Segmenter, console: Console) -> Iterator[StreamTransaction]:
    """Lock the state, load or create it, and complete an interrupted run. The lock ends with its process."""
    lock = FileLock(get_lock_path(state_path))
    with console.show_progress(f"Waiting for the lock on {state_path.name}"):
        held_lock = lock.acquire()
    with held_lock:
        assigner = OnlineAssigner.load(state_path, model) if state_path.exists() else OnlineAssigner(model)
        if (runs := assigner._runs) and _get_staging_path(runs).exists():
            _publish_output(runs)
            console.print_lines(f"Completed an interrupted run: wrote {quote_value(Path(runs[-1]['output']).name)}.")
        yield StreamTransaction(state_path, assigner, runs)


def get_lock_path(state_path: Path) -> Path:
    """Symbolic links to a state share its lock."""
    return Path(f"{state_path.resolve()}.lock")


def compute_input_digest(path: Path, sheet: str | None) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256((sheet or "").encode())).hexdigest()


def _get_staging_path(runs: list[RunRecord]) -> Path:
    """Return the staging path of the last run. It is unique, so the leftover of an uncommitted run is never renamed."""
    output_path = Path(runs[-1]["output"])
    return output_path.resolve().with_name(f".covafc-{compute_checksum(runs)[:12]}{''.join(output_path.suffixes[-2:])}")


def _publish_output(runs: list[RunRecord]) -> None:
    output_path = Path(runs[-1]["output"])
    try:
        _get_staging_path(runs).replace(output_path.resolve())
    except OSError as error:
        raise ValueError(
            f"The rows are in the stream, but {output_path} cannot be replaced: {error.strerror}. Correct that and "
            "repeat the command, which then writes the file without counting the rows again."
        ) from error
