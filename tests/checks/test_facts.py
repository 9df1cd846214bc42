import re

import pytest

from fleet.facts import idle_ids, parse_npu_map, parse_npu_smi, parse_ping
from fleet.plan.hardware.ascend import MODELS
from tests.checks.support import npu_smi

A3 = """
| NPU   Name          | Health        | Power(W)    Temp(C)           Hugepages-Usage(page)|
| Chip  Phy-ID        | Bus-Id        | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)        |
+=====================+===============+====================================================+
| 4     Ascend910     | OK            | 150.0       30                0    / 0             |
| 0     8             | 0000:10:00.0  | 0           0    / 0          3000 / 65536         |
+------------------------------------------------------------------------------------------+
| 4     Ascend910     | Warning       | -           31                0    / 0             |
| 1     9             | 0000:11:00.0  | 0           0    / 0          40000/ 65536         |
| NPU     Chip        | Process id    | Process name  | Process memory(MB) | Process id in container |
| 4       1           | 77            | VLLMWorker_DP | 37000              | NA                      |
"""
A3_MAP = """
\tNPU ID     Chip ID     Chip Logic ID     Chip Phy-ID     Chip Name
\t-1         0           -                 -               Mcu
\t4          0           8                 8               Ascend910
\t4          1           9                 9               Ascend910
"""
A5 = """
| NPU ID | Name         | Health  | Power(W)     Temp(C)            Hugepages-Usage(page) |
|        |              | Bus-Id  | NPU Util(%)  Memory-Usage(MB)   HBM-Usage(MB)         |
| 0      | Ascend950DT  | OK      | 400.0        40                 0     / 0             |
|        |              | NA      | 0            0    / 0           4700  / 98304         |
| 1      | Ascend950DT  | OK      | 400.0        40                 0     / 0             |
|        |              | NA      | 0            0    / 0           5000  / 98304         |
| NPU ID | Process id   | Process name | Process memory(MB) |
| No running processes found in NPU 0 |
| 1      | 77           | python       | 300                |
"""
DUO = """
| NPU     Name   | Health       | Power(W)   Temp(C)   Hugepages-Usage(page) | \r
| Chip    Device | Bus-Id       | AICore(%)  Memory-Usage(MB)                | \r
| 2       310P3  | OK           | NA         40        0     / 0             | \r
| 0       0      | 0000:01:00.0 | 0          1500 / 44000                    | \r
| 2       310P3  | OK           | NA         40        0     / 0             | \r
| 1       1      | 0000:01:00.0 | 0          30000/ 44000                    | \r
"""


@pytest.mark.parametrize(
    ("info", "hardware", "total", "holders"),
    [(A3, "ascend-a3", 65536, [77]), (A5, "ascend-a5", 98304, [77]), (DUO, "ascend-310p", 44000, [])],
)
def test_layouts(info, hardware, total, holders):
    first, second = parse_npu_smi(info)
    assert [model.name for model in MODELS if re.search(model.chip_name, first.name)] == [hardware]
    assert (first.total_mb, [holder.pid for holder in second.holders]) == (total, holders)
    assert idle_ids(parse_npu_smi(info)) == [0]


def test_logical_ids_come_from_the_map():
    assert idle_ids(parse_npu_smi(A3, A3_MAP)) == [8]
    assert parse_npu_map("NPU ID   Slot ID   Chip ID   Chip Phy-ID   Chip Name\n3   0   0   3   Ascend950DT") == {
        (3, 0): 3
    }


@pytest.mark.parametrize(
    "text", ["", "dcmi module initialize failed", "| 1 | 2 |\n| 3 | 4 |", A3[:420], npu_smi().replace("/", "of")]
)
def test_what_is_not_understood_is_unknown(text):
    assert idle_ids(parse_npu_smi(text)) is None


def test_total_loss_is_not_read_as_none():
    assert parse_ping("3 packets transmitted, 0 received, 100.00% packet loss").received == 0
