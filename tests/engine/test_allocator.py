import os
import platform
import subprocess
import sys

import pytest

COUNT_FAULTS = """
import resource
import numpy as np
from dasksub.engine.allocator import reusing_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(100):
        np.ones(1 << 17)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

with reusing_memory():
    inside = faults()
print(inside, faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has the setting")
def test_tasks_reuse_memory_and_then_restore_the_nannys_setting():
    as_a_nanny_sets = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    printed = subprocess.check_output([sys.executable, "-c", COUNT_FAULTS], env=as_a_nanny_sets)
    inside, after = map(int, printed.split())
    assert 10 * inside < after


HOLD_AND_RETURN = """
import psutil
from dasksub.engine.allocator import return_freed_memory

pieces = [b"x" * (size + 50_000) for size in range(2000)]
del pieces[:-1]
held = psutil.Process().memory_info().rss
return_freed_memory()
print(held - psutil.Process().memory_info().rss)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has the call")
def test_memory_that_an_earlier_job_freed_is_given_back():
    assert int(subprocess.check_output([sys.executable, "-c", HOLD_AND_RETURN])) > 50e6
