"""What Python 3.10 lacks, so that annotations can be evaluated with no further package."""

import sys
from typing import TYPE_CHECKING, Generic, TypeVar

__all__ = ["Unpack"]

if sys.version_info >= (3, 11):
    from typing import Unpack
elif TYPE_CHECKING:
    from typing_extensions import Unpack
else:

    class Unpack(Generic[TypeVar("_T")]):
        pass
