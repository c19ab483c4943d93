"""XML ingest beside gensim's segment_wiki, on a dump and on repeats of its pages.

Usage: wikipedia_ingest.py DUMP.xml.bz2 [REPEATS ...]
segment_wiki only strips markup. kbtools also splits sentences, stores them and builds two indexes.
"""

import bz2
import sys
import tempfile
from pathlib import Path

from loky import cpu_count
from measure import kbtools, print_table, run


def repeated(dump: Path, times: int, target: Path) -> Path:
    """Write a dump with its pages repeated, as a multistream file so that they are compressed only once."""
    xml = bz2.decompress(dump.read_bytes())
    first = xml.index(b"<page>")
    last = xml.rindex(b"</mediawiki>")
    target.write_bytes(bz2.compress(xml[:first]) + bz2.compress(xml[first:last]) * times + bz2.compress(xml[last:]))
    return target


def main(dump: Path, repeats: list[int]) -> None:
    rows = []
    for times in repeats:
        with tempfile.TemporaryDirectory() as folder:
            file = repeated(dump, times, Path(folder, "pages.xml.bz2"))
            ours = kbtools("build-wikipedia", file, workspace=f"{folder}/workspace")
            segment = [sys.executable, "-m", "gensim.scripts.segment_wiki", "-f", file, "-o", f"{folder}/out.json"]
            theirs = run(*segment, "-w", cpu_count())
        speed_ups = theirs.seconds / ours.seconds, theirs.cpu_seconds / ours.cpu_seconds
        rows.append((times, ours.seconds, ours.cpu_seconds, ours.gigabytes, theirs.seconds, *speed_ups))
    print_table(["Repeats", "kbtools s", "CPU s", "GB", "segment_wiki s", "Times as fast", "By CPU time"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), [int(argument) for argument in sys.argv[2:]] or [1, 10])
