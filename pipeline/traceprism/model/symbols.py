"""The name that a programmer wrote, from the symbol that a compiler and a tracer made of it."""

import re
from functools import lru_cache

_SUFFIX = re.compile(r" ?\[(?:clone |abi:)[^\]]*\]")
_BOTH_FORMS = re.compile(
    r"(?P<short>.+?) \[(?P<full>(?P=short).*)\]"
)  # a name cut short, and then the whole C++ signature
_COMPILER_COPY = re.compile(
    r"(\._?omp_fn\.\d+|\.omp_outlined\S*|\.(?:constprop|isra|part|cold|lto_priv|llvm|extracted)(?:\.\d+)?)+$"
    r"|\$omp\$.*"
)
_OFFLOADED = re.compile(r"__omp_offloading_[0-9a-f]+_[0-9a-f]+_(?P<name>\w+)_l\d+|L_(?P<intel>\w+?)_\d+__par_\w+")
_IN_MODULE = re.compile(r"__\w+?_MOD_(\w+)|[a-z][a-z0-9_]*?_mp_([a-z0-9_]+)_")  # gfortran's and Intel's Fortran
_EXTERNAL = re.compile(r"([a-z][a-z0-9_]*?)_{1,2}")  # Fortran compilers append an underscore or two
_OPERATOR = re.compile(r"\boperator\s*(\(\)|\[\]|[<>=!+*/%&|^~-]+)")
_PYTORCH_RANGE = re.compile(r"\)#[A-Za-z_]|^autograd::engine::evaluate_function: |^<")  # not C++
_BRACKETS = {"<": ">", "(": ")", "[": "]", "{": "}"}
_SCOPES_KEPT = 3  # namespace, class and method


@lru_cache(1 << 14)
def short_name(symbol: str) -> str:
    """`foo` for `__mod_MOD_foo`, `foo_` and `foo._omp_fn.0`, and `ns::Class::foo` for a C++ signature.

    Any other text is returned as it is.
    """
    name = _SUFFIX.sub("", symbol).strip()
    if both := _BOTH_FORMS.fullmatch(name):
        name = both["full"]
    name = _COMPILER_COPY.sub("", name) or name
    if outlined := _OFFLOADED.fullmatch(name):
        name = outlined["name"] or outlined["intel"]
    if name == "MAIN__":
        return "main"
    if fortran := _IN_MODULE.fullmatch(name) or _EXTERNAL.fullmatch(name):
        return next(filter(None, fortran.groups()))
    return _without_signature(name) if re.search(r"\w[<(]|\w::", name) and not _PYTORCH_RANGE.search(name) else name


def _without_signature(name: str) -> str:
    """The qualified name without its return type, template arguments and parameters. A lambda is its function."""
    operator = _OPERATOR.search(name)
    name = _OPERATOR.sub("operator", name).replace("(anonymous namespace)::", "")
    kept, closers = list[str](), list[str]()
    for character in name:
        if character == "(" and not closers and kept and kept[-1] != " ":
            break
        if character in _BRACKETS:
            closers.append(_BRACKETS[character])
        elif closers and character == closers[-1]:
            closers.pop()
        elif not closers:
            kept.append(character)
    words = re.findall(r"(?:\S*\boperator )?\S+", "".join(kept))
    qualified = "::".join(words[-1].lstrip("*&").split("::")[-_SCOPES_KEPT:]) if words else name
    return qualified + operator[1] if operator and qualified.endswith("operator") else qualified
