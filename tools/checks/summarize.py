"""Counts the linters and test cases of a run of .ci/run, and prints `N passed, N failed`."""

import json
import re
import sys
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree


def logged_outcomes(log: Path, kind: str) -> list[bool]:
    verdicts = re.findall(rf"^{kind} \S+: (passed|FAILED)$", log.read_text(), re.MULTILINE)
    return [verdict == "passed" for verdict in verdicts]


def test_outcomes(build_events: Path) -> Iterator[bool]:
    for line in build_events.read_text().splitlines() if build_events.exists() else []:
        result = json.loads(line).get("testResult")
        if result is None:
            continue
        outcomes = [
            case.find("failure") is None and case.find("error") is None
            for output in result.get("testActionOutput", [])
            if output["name"] == "test.xml"
            for case in test_cases(output["uri"])
        ]
        # A crash or a time-out may leave no failed case behind.
        if result["status"] != "PASSED" and all(outcomes):
            outcomes.append(False)
        yield from outcomes


def test_cases(uri: str) -> list[ElementTree.Element]:
    try:
        report = ElementTree.parse(urllib.parse.unquote(uri.removeprefix("file://")))
    except (OSError, ElementTree.ParseError):
        return []
    cases = report.iter("testcase")
    return [c for c in cases if c.find("skipped") is None and c.get("status") != "notrun"]


def main() -> int:
    log, build_events = map(Path, sys.argv[1:])
    outcomes = [*logged_outcomes(log, "lint"), *test_outcomes(build_events)]
    # A step can also fail before any linter or test does, as when the code does not compile.
    if all(outcomes):
        outcomes += logged_outcomes(log, "step")
    print(f"{outcomes.count(True)} passed, {outcomes.count(False)} failed")
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
