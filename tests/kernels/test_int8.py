"""Every form of the 8-bit product that this CPU can run or imitate."""

import sys

import pytest

from fastmlp.kernels.compiler import target
from tests.support import python

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="guard pages need mprotect")

# Only the plugin depends on the form, so only its key in the cache needs to.
CHECK = """
import sys
from fastmlp.kernels.compiler import cache, target
target.INT8_FORM, key = sys.argv[1], cache.key
cache.key = lambda *names: key(*names, *sys.argv[1:] * ("multiply_int8" in names))

from fastmlp.kernels.compiler import int8, vector
def vpdpbusd(builder, name, result, sums, a, b):
    wide = vector.ir.VectorType(vector.I32, a.type.count)
    products = builder.mul(builder.zext(a, wide), builder.sext(b, wide))
    for byte in range(4):
        sums = builder.add(sums, vector.shuffle(builder, products, products, range(byte, wide.count, 4)))
    return sums
if sys.argv[2] == "imitated":
    int8.call = vpdpbusd

from tests.kernels import int8_cases
int8_cases.main(90)
print(int8.ZERO_POINT)
"""
FORMS = {target.INT8_FORM, "portable"} | ({"avx2", "vnni"} if target.INT8_FORM in ("avx2", "vnni") else set())


@pytest.mark.parametrize("form", sorted(FORMS))
def test_sums_are_exact_and_stay_in_bounds(form):
    how = "imitated" if form == "vnni" != target.INT8_FORM else "real"
    assert python(CHECK, form, how) == ("128" if form in ("avx2", "vnni") else "0")
