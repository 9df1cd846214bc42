"""`fleet import` as a user runs it."""

import json
import subprocess
import sys

from tests.importers.helpers import write
from tests.importers.inputs import PD


def fleet(folder, *words):
    return subprocess.run([sys.executable, "-m", "fleet", *words], cwd=folder, capture_output=True, text=True)


def test_import_reports_writes_and_does_not_overwrite(tmp_path):
    write(tmp_path, {**PD, "decode.sh": "pkill -9 python\n" + PD["decode.sh"]})
    done = fleet(tmp_path, "import", *PD, "-o", "pd.yaml", "--hosts", "left,right")
    assert done.returncode == 0, done.stderr
    assert "decode.sh:1: pkill -9 python" in done.stdout
    rendered = json.loads(fleet(tmp_path, "render", "pd.yaml", "--json").stdout)["processes"]
    assert [process["role"] for process in rendered] == ["prefill", "decode", "proxy"]

    (tmp_path / "pd.yaml").write_text("mine")
    again = fleet(tmp_path, "import", *PD, "-o", "pd.yaml")
    assert (again.returncode, "--force" in again.stderr, (tmp_path / "pd.yaml").read_text()) == (2, True, "mine")
    assert fleet(tmp_path, "import", "proxy.sh", "-o", "proxy.sh", "--force").returncode == 2


def test_findings_do_not_change_the_exit_code(tmp_path):
    write(tmp_path, {**PD, "pd.yaml": "old", "decode.sh": PD["decode.sh"].replace("-size 2 ", "-size 8 ")})
    done = fleet(tmp_path, "import", *PD, "-o", "pd.yaml", "--force", "--json")
    assert done.returncode == 0, done.stderr
    assert "error" in [finding["level"] for finding in json.loads(done.stdout)["findings"]]
    assert "tp: 8" in (tmp_path / "pd.yaml").read_text()
