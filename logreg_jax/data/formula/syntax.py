"""The text of one term as a tree. Python's parser reads it, and only known nodes are kept."""

import ast
import inspect
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from logreg_jax.data.formula import dates
from logreg_jax.data.formula.bases import Basis, b_spline, natural_spline, polynomial
from logreg_jax.data.formula.categories import bins, reference
from logreg_jax.errors import InputError, unknown

LONGEST = 500
# All accept complex numbers, which gives marginal effects their exact derivatives.
ELEMENTWISE: dict[str, Callable[[Any], Any]] = {
    "I": lambda x: x,
    "abs": lambda x: x * np.sign(x.real),
    **{
        name: getattr(np, name)
        for name in ("cos", "exp", "log", "log10", "log1p", "log2", "sin", "sqrt")
    },
}
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.Pow: operator.pow,
    ast.USub: operator.neg, ast.UAdd: operator.pos,
}  # fmt: skip
COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge, ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip
LOGIC: dict[type, Callable[..., Any]] = {ast.And: np.all, ast.Or: np.any}
# For a function with settings after its first argument: what reads them, and an example.
SETTINGS: dict[str, tuple[Callable[..., object], str]] = {
    "ns": (natural_spline, "ns(x, 3) or ns(x, knots=[20, 30])"),
    "bs": (b_spline, "bs(x, 5) or bs(x, knots=[20, 30], degree=2)"),
    "poly": (polynomial, "poly(x, 2) or poly(x, 2, raw=True)"),
    "cut": (bins, "cut(x, [-inf, 20, 30, inf]), perhaps with right=False"),
    "C": (reference, 'C(g) or C(g, reference="u")'),
    **{name: (dates.date_order, f'{name}(d) or {name}(d, "dmy")') for name in dates.FUNCTIONS},
}
FUNCTIONS = (*ELEMENTWISE, *SETTINGS, "center", "scale")
# R's and patsy's names for what is spelled otherwise here.
OUR_SPELLING = {
    **dict.fromkeys(["factor", "as.factor", "as.character", "ordered", "pd.Categorical"], "C(g)"),
    **dict.fromkeys(["relevel", "fct_relevel", "Treatment"], 'C(g, reference="u")'),
    **dict.fromkeys(["s", "cr", "rcs", "nsk", "pspline"], "ns(x, 4)"),
    **dict.fromkeys(["as.numeric", "as.integer", "as.double", "float", "int"], "I(x)"),
    **dict.fromkeys(["ifelse", "if_else", "where"], "I(x > 3), or I((x > 3) * a + (x <= 3) * b)"),
    **dict.fromkeys(["pmax", "maximum", "pmin", "minimum"], "I((x - 3) * (x > 3)) for a hinge"),
    **dict.fromkeys(["power", "square", "pow"], "I(x**2)"),
    **dict.fromkeys(["standardize", "zscore"], "scale(x)"),
    **dict.fromkeys(["pol", "polym"], "poly(x, 2)"),
    **dict.fromkeys(["pd.cut", "cut2", "digitize"], "cut(x, [-inf, 20, 30, inf])"),
    **dict.fromkeys(["as.Date", "ymd", "dmy", "mdy", "pd.to_datetime", "difftime"], "days(d)"),
    **dict.fromkeys(["wday", "weekdays", "dayofweek"], "weekday(d)"),
    "months": "month(d)",
    "ln": "log(x)",
    "Q": "the column's name in `backticks`",
    "interaction": "a:b",
    "cluster": "cluster= (--cluster) beside the formula",
}
PLACES = {
    "offset": "in a term of its own, as in 'y ~ x + offset(log(t))'",
    "cbind": "on the left with two counts, as in 'cbind(successes, failures) ~ x'",
}
# & and | bind more loosely than comparisons, as in R.
SYMBOLS = {"^": "**", "&": " and ", "&&": " and ", "|": " or ", "||": " or "}
WORDS = {"TRUE": True, "T": True, "FALSE": False, "F": False, "inf": np.inf, "Inf": np.inf}

# ("column", name), ("number", value), ("text", value), or (function or operator, operands...).
# A function in SETTINGS has its settings last.
Node = tuple[Any, ...]


def walk(node: Node) -> list[Node]:
    return [node, *(n for child in node[1:] if isinstance(child, tuple) for n in walk(child))]


def parse(text: str) -> Node:
    if len(text) > LONGEST:
        raise InputError(f"A formula term may have at most {LONGEST} characters.")
    reader = _Reader(text, {})
    try:
        source = re.sub(r"""`[^`]*`|"[^"]*"|'[^']*'|\^|&&?|\|\|?""", reader.as_python, text)
        return reader.node(ast.parse(source.strip(), mode="eval").body)
    except InputError:
        raise
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
        remedy = "Put unusual column names in `backticks`."
        if "%in%" in text:
            remedy = 'For %in%, write I(g == "u" | g == "v").'
        elif re.search("!(?!=)", text):
            remedy = "For a negation, write != or (a > b) == 0."
        raise InputError(f"Cannot read the formula term {text!r}. {remedy}") from error


@dataclass
class _Reader:
    text: str
    quoted: dict[str, str]  # the names in backticks, by their stand-ins

    def as_python(self, match: re.Match[str]) -> str:
        if not match[0].startswith("`"):
            return SYMBOLS.get(match[0], match[0])
        self.quoted[stand_in := f"_quoted{len(self.quoted)}_"] = match[0][1:-1]
        return f" {stand_in} "

    def node(self, node: ast.AST, depth: int = 0, text_allowed: bool = False) -> Node:
        if depth > 60:
            raise InputError(f"The formula term {self.text[:60]!r} is nested too deeply.")
        match node:
            case ast.Constant(value=int() | float() as number):
                return "number", float(number)
            case ast.Constant(value=str() as word) if text_allowed:
                return "text", word
            case ast.Name() | ast.Attribute():
                return "column", self._name(node)
            case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
                return type(op), self.node(operand, depth + 1)
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return type(op), self.node(left, depth + 1), self.node(right, depth + 1)
            case ast.BoolOp(op, operands):
                return type(op), *(self.node(operand, depth + 1) for operand in operands)
            case ast.Compare(left, [op], [right]) if type(op) in COMPARISONS:
                equality = isinstance(op, ast.Eq | ast.NotEq)
                return type(op), self.node(left, depth + 1), self.node(right, depth + 1, equality)
            case ast.Call():
                return self._call(node, depth)
        raise _refused(node)

    def _call(self, call: ast.Call, depth: int) -> Node:
        name = self._name(call.func).removeprefix("np.")
        if name in PLACES:
            raise InputError(f"{name}() belongs {PLACES[name]}.")
        if name in OUR_SPELLING:
            raise InputError(f"Formulas have no {name}(). Write {OUR_SPELLING[name]}.")
        if name not in FUNCTIONS:
            raise unknown("formula function", name, FUNCTIONS)
        if not call.args or (name not in SETTINGS and (call.args[1:] or call.keywords)):
            raise InputError(f"{name}() takes exactly one argument, in {self.text!r}.")
        operand = self.node(call.args[0], depth + 1)
        if name not in SETTINGS:
            return name, operand
        read, example = SETTINGS[name]
        try:
            arguments = [self._literal(argument) for argument in call.args[1:]]
            keywords = {str(word.arg): self._literal(word.value) for word in call.keywords}
            inspect.signature(read).bind(*arguments, **keywords)  # for its plainer message
            settings = read(*arguments, **keywords)
        except (TypeError, ValueError) as error:
            raise InputError(f"Cannot read {self.text!r}: {error}. Write {example}.") from error
        if name in dates.FUNCTIONS and operand[0] != "column":
            raise InputError(f"{name}() takes the name of a column of dates, in {self.text!r}.")
        if depth and isinstance(settings, Basis):
            raise InputError(f"{name}() gives several columns, so it cannot be inside a function.")
        return name, operand, settings

    def _literal(self, node: ast.AST) -> object:
        match node:
            case ast.Constant(value=str() | int() | float() as value):
                return value
            case ast.Name(word) | ast.Attribute(ast.Name("np"), word) if word in WORDS:
                return WORDS[word]
            case ast.UnaryOp(ast.USub(), of) if isinstance(size := self._literal(of), int | float):
                return -size
            case ast.List(items) | ast.Tuple(items) | ast.Call(ast.Name("c"), items, []):
                return [self._literal(item) for item in items]
            case ast.Name("Treatment") | ast.Call(ast.Name("Treatment"), [], []):
                return None
            case ast.Call(ast.Name("Treatment"), [level], []) | ast.Call(
                ast.Name("Treatment"), [], [ast.keyword("reference", level)]
            ):
                return self._literal(level)
        raise ValueError(f"{ast.unparse(node)[:60]} is not a number, a list or text in quotes")

    def _name(self, node: ast.AST) -> str:
        if isinstance(node, ast.Attribute):  # R's dotted names
            return f"{self._name(node.value)}.{node.attr}"
        if isinstance(node, ast.Name):
            return self.quoted.get(node.id, node.id)
        raise _refused(node)


def _refused(node: ast.AST) -> InputError:
    return InputError(
        f"{ast.unparse(node)[:60]!r} is not allowed in a formula. Terms are made of columns, "
        f"numbers, + - * / ** & |, comparisons and the functions {', '.join(FUNCTIONS)}."
    )
