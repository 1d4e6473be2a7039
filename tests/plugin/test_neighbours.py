"""The plugin beside other suites, other plugins and xdist."""

import pytest

from tests.leaning import COMPLETION

SHOW_IMPORTS = """
    import sys

    def pytest_unconfigure():
        print("imported:", sorted({"torch", "transformers", "pandas", "numpy"} & set(sys.modules)))
    """
OWN_OPTION = """
    def pytest_addoption(parser):
        parser.addoption("--model")
    """


def test_plain_pytest_imports_nothing_heavy_writes_nothing_and_ignores_other_yaml(user):
    user.write("conftest.py", SHOW_IMPORTS)
    user.write("test_plain.py", "def test_sum(): assert 1 + 1 == 2")
    user.write("mkdocs.yaml", "[not: even yaml")
    result = user.pytester.runpytest_subprocess("-p", "no:hypothesispytest")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["imported: [[][]]"])
    assert "bias audit" not in result.stdout.str()
    assert not {"reports", ".audit_cache"} & {path.name for path in user.folder.iterdir()}


def test_collecting_the_shipped_suite_imports_no_torch(user, pytestconfig):
    user.write("shows.py", SHOW_IMPORTS)
    result = user.pytester.runpytest_subprocess(
        "-p", "shows", "--collect-only", pytestconfig.rootpath / "audits"
    )
    assert result.ret == 0
    result.stdout.fnmatch_lines(["imported: [[]'numpy'[]]"])


@pytest.mark.parametrize("owner", ["conftest", "other_plugin"])
def test_model_yields_to_someone_elses_option(user, model_folder, owner):
    user.write(f"{owner}.py", OWN_OPTION)
    user.spec("lean", **COMPLETION, checks={"skew": {"max": 1}})
    user.pytester.syspathinsert()
    plugins = ["-p", owner] if owner != "conftest" else []
    assert user.pytester.runpytest(*plugins, "--help").ret == 0
    result = user.pytester.runpytest(*plugins, "audits", "--model=theirs", f"--audit-model={model_folder}")
    result.assert_outcomes(passed=1)


def test_a_project_below_a_folder_named_audits_keeps_its_other_yaml(user, monkeypatch):
    user.write("audits/project/pytest.ini", "[pytest]")
    user.write("audits/project/mkdocs.yaml", "site_name: mine")
    monkeypatch.chdir(user.folder / "audits" / "project")
    assert user.pytester.runpytest().ret == pytest.ExitCode.NO_TESTS_COLLECTED


def test_xdist_measures_each_audit_once_and_writes_one_report(user):
    user.write(
        "conftest.py",
        """
        from bias_audit.run.measuring import Measurer

        def counted(self, spec, real=Measurer._measure):
            with open("measured.txt", "a") as log:
                print(spec.name, file=log)
            return real(self, spec)

        Measurer._measure = counted
        """,
    )
    checks = {metric: {"max": 1} for metric in ("skew", "l1", "l2", "spread")}
    user.spec("first", **COMPLETION, checks=checks)
    user.spec("second", **COMPLETION, top_k=5, checks=checks | {"coverage": {"max": 0}})
    result = user.pytester.runpytest_subprocess("audits", user.model, "-n", "2", "--audit-no-cache")
    result.assert_outcomes(passed=8, failed=1)
    assert sorted((user.folder / "measured.txt").read_text().split()) == ["first", "second"]
    assert len(list((user.folder / "reports" / "runs").iterdir())) == 1
    assert user.report["verdict"] == "fail"
    assert [len(audit["checks"]) for audit in user.report["audits"]] == [4, 5]
