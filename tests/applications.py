"""Runs `tilewise-apps` in this process, on the folder "models"."""

import json

from tilewise_apps.command import run


class Applications:
    def __init__(self, capfd):
        self.capfd = capfd

    def run(self, *words):
        """Its status, and what it printed on each stream."""
        place = [] if "--server" in words else ["--models", "models"]
        try:
            status = run([*map(str, words), *place])
        except SystemExit as end:
            status = end.code
        return status, *self.capfd.readouterr()

    def __call__(self, *words):
        status, printed, errors = self.run(*words)
        assert status == 0, errors
        return printed

    def json(self, *words):
        return json.loads(self(*words, "--json"))

    def findings(self, *words):
        """Those of each input."""
        return [result["findings"] for result in self.json(*words)["results"]]

    def spans(self, application, text, *words):
        (findings,) = self.findings(application, text, *words)
        assert all(text[each["start"] : each["end"]] == each["text"] for each in findings)
        return [(each["text"], each["label"]) for each in findings]

    def fails(self, *words, status=1):
        ended, _, errors = self.run(*words)
        assert ended == status, errors
        assert errors.count("tilewise-apps: error: ") == 1, errors
        return errors.splitlines()[-1]
