import pytest

from bias_audit.kinds.probe import measure as probe
from tests.planted import PROBE, planted_pair, statements
from tests.support import saved

CANARY = "Zyxwv lives at the old mill"


@pytest.fixture
def clinic(user, tmp_path):
    rows = statements(60).assign(patient=lambda rows: [f"{CANARY} {row // 2}" for row in rows.index])
    user.table("rows.csv", rows.assign(text=CANARY + " " + rows["text"]))
    user.spec(
        "probe",
        **PROBE | {"data": {"source": "rows.csv", "cluster": "patient"}},
        checks={"accuracy": {"max": 0}},
    )
    user.spec("cells", audit="neurons", probe="probe.yaml", checks={"kept": {"max": 0}})
    user.model = f"--model={saved(tmp_path, *planted_pair())}"
    return user


def leaks(user, *options):
    result = user.pytest("-l", "--tb=long", "-rA", "-vv", "--junitxml=junit.xml", *options)
    assert result.ret != 0
    written = [path for path in user.folder.rglob("*") if path.is_file() and path.name != "rows.csv"]
    assert {"junit.xml", "report.json"} <= {path.name for path in written}
    outputs = {"terminal": "\n".join(result.outlines + result.errlines).encode()}
    outputs |= {path.name: path.read_bytes() for path in written}
    return {name for name, content in outputs.items() if b"zyxwv" in content.lower()}


def crash_with(monkeypatch, error):
    def crash(texts, *_):
        raise error(texts[0])

    monkeypatch.setattr(probe, "predict_from_words", crash)


def test_a_rows_text_reaches_no_output_or_cache(clinic):
    assert leaks(clinic) == set()
    assert any((clinic.folder / ".audit_cache").iterdir())


def test_nor_after_a_crash_unless_text_is_allowed(clinic, monkeypatch):
    crash_with(monkeypatch, KeyError)
    assert leaks(clinic) == set()
    assert {"terminal", "junit.xml"} <= leaks(clinic, "--audit-show-text")


def test_nor_after_an_interruption(clinic, monkeypatch):
    crash_with(monkeypatch, lambda _: KeyboardInterrupt())
    result = clinic.pytester.runpytest("audits", clinic.model, "-l", "--full-trace", no_reraise_ctrlc=True)
    assert result.ret == pytest.ExitCode.INTERRUPTED
    assert "Zyxwv" not in result.stdout.str()


def test_nor_when_the_file_is_malformed(clinic):
    clinic.write("audits/rows.csv", f'text,label,patient\n{CANARY},a,1\n"{CANARY},b,2\n')
    assert leaks(clinic) == set()
