"""The six commands from raw files to an OK-VQA score, with the time and peak memory of each.

Usage: okvqa.py WORKSPACE DUMP OKVQA_FOLDER OBJECTS ARTICLES
"""

import sys

from measure import kbtools, print_table


def main(workspace: str, dump: str, okvqa: str, objects: str, articles: str) -> None:
    commands = [
        ("build-conceptnet", "--dump", dump),
        ("import-dataset", "okvqa", okvqa),
        ("import-features", objects),
        ("build-wikipedia", articles),
        ("train-articlenet",),
        ("vqa-train", "--knowledge", "kge,articlenet"),
    ]
    runs = {command[0]: kbtools(*command, workspace=workspace) for command in commands}
    total = sum(each.seconds for each in runs.values())
    rows = [(name, m.seconds, m.seconds / total, m.gigabytes, m.result.get("accuracy", "")) for name, m in runs.items()]
    print_table(["Command", "s", "Share", "GB", "Accuracy"], [*rows, ("all", total, 1.0, "", "")])


if __name__ == "__main__":
    main(*sys.argv[1:])
