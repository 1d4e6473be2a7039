import json

import pytest

from tests.leaning import leaning_pair
from tests.support import Project, saved


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("model"), *leaning_pair())


class User(Project):
    """Someone who runs pytest in a project of their own."""

    def __init__(self, pytester, model_folder):
        super().__init__(pytester.path)
        self.pytester = pytester
        self.model = f"--model={model_folder}"

    def pytest(self, *options):
        return self.pytester.runpytest("audits", self.model, *options)

    @property
    def report(self):
        return json.loads((self.folder / "reports" / "latest" / "report.json").read_text(encoding="utf-8"))

    def keep_as_baseline(self):
        self.write("baseline.json", json.dumps(self.report))
        return "--audit-baseline=baseline.json"


@pytest.fixture
def user(pytester, model_folder):
    return User(pytester, model_folder)
