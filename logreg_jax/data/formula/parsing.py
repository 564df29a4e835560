"""R-style formulas: `y ~ a + b * c - 1`, expanded into terms."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from logreg_jax.data.formula.expressions import Expression
from logreg_jax.data.formula.syntax import PLACES
from logreg_jax.data.table import Header
from logreg_jax.errors import InputError

MOST_TERMS = 20_000
MOST_PRODUCTS = 20 * MOST_TERMS  # a:b and b:a are two products, but one term

# A product of expressions; the empty one is the intercept.
Term = tuple[Expression, ...]
Terms = dict[frozenset[Expression], Term]
Token = str | Expression


class Formula(NamedTuple):
    response: Expression | None
    terms: list[Term]  # main effects first, then interactions by their order
    intercept: bool
    roles: tuple[tuple[str, str], ...] = ()  # from offset() and cbind(), for `role_expression`

    @property
    def expressions(self) -> list[Expression]:
        parts = [part for term in self.terms for part in term]
        return parts if self.response is None else [*parts, self.response]

    @property
    def columns(self) -> list[str]:
        return [name for expression in self.expressions for name in expression.columns]


class Several(NamedTuple):
    """A formula with outcomes joined by +, as in `a + b ~ x`."""

    text: str

    @classmethod
    def is_meant(cls, text: str) -> bool:
        outside = re.sub(r"""`[^`]*`|"[^"]*"|'[^']*'|\([^~]*\)""", "", text)
        return "~" in outside and "+" in outside.partition("~")[0]

    def responses(self) -> list[Expression]:
        tokens = [*_tokens(self.text, Header([])), "~"]
        left = tokens[: tokens.index("~")]
        found = [token for token in left[::2] if isinstance(token, Expression)]
        if len(left) != 2 * len(found) - 1 or set(left[1::2]) - {"+"} or len({*found}) < len(found):
            raise InputError("Name each outcome once, joined by +, as in 'a + b ~ x + z'.")
        return found

    def parse(self, header: Header, reserved: Collection[str]) -> Formula:
        """With no response, since a row that lacks one outcome still serves the others."""
        responses, tokens = self.responses(), _tokens(self.text, Header([]))
        outcomes = [name for response in responses for name in response.columns]
        rest = tokens[2 * len(responses) - 1 :]
        if any(_argument("offset", token) is not None for token in rest):
            raise InputError("Several outcomes cannot share an offset. Fit them one at a time.")
        return _expanded(None, responses, rest, header, [*outcomes, *reserved])


def every_column(header: Header, excluded: Collection[str]) -> list[Term]:
    taken = {"", *header.index, *(header.names[header.position(name)] for name in excluded)}
    taken.update(header.names[at] for span in header.embeddings.values() for at in span)
    names = (entry for name in header.names if name not in taken for entry in header.entries(name))
    return [(Expression(name, exact=True),) for name in names]


def parse_formula(text: str, header: Header, reserved: Collection[str] = ()) -> Formula:
    """`.`, or no right side at all, stands for all columns but the response and the `reserved`."""
    response, *rest = _tokens(text, header) or ["~"]
    if Several.is_meant(text):
        raise InputError("This formula has several outcomes, which fit_many takes.")
    if not isinstance(response, Expression) or rest[:1] not in ([], ["~"]):
        raise InputError(
            "A formula starts with the outcome column, as in 'y ~ a + b', but this is "
            f"{text[:80]!r}. Put unusual column names in `backticks`."
        )
    _refuse_operators(response, header)
    roles = {}
    if (counts := _argument("cbind", response)) is not None:
        successes, failures = _two_arguments(counts)
        response, roles["trials"] = _simplest(successes), f"I({successes} + ({failures}))"
    if response.basis:
        raise InputError(f"{response.text} gives several columns, so it cannot be the outcome.")
    rest, offsets = _without_offsets(rest)
    if offsets:
        roles["offset"] = _simplest(" + ".join(offsets)).text
    used = [name for role in roles.values() for name in role_expression(role, header).columns]
    formula = _expanded(response, [response], rest, header, [*response.columns, *reserved, *used])
    return formula._replace(roles=tuple(roles.items()))


def role_expression(text: str, header: Header | tuple[()] = ()) -> Expression:
    """An offset or a number of trials is a column's name, or arithmetic inside I()."""
    expression = Expression(text, text.startswith("I(") and text not in header, exact=True)
    if expression.constants:
        raise InputError(f"An offset or a count cannot use center() or scale(), as {text} does.")
    return expression


def _argument(function: str, token: Token) -> str | None:
    """What is in the parentheses, if the token calls this function."""
    if not isinstance(token, Expression) or not token.computed:
        return None
    name, _, rest = token.text.partition("(")
    return rest[:-1].strip() if name.strip() == function else None


def _two_arguments(text: str) -> tuple[str, str]:
    commas = [comma.start() for comma, depth in _depths(text, 0) if comma[0] == "," and not depth]
    if len(commas) != 1:
        raise InputError(f"cbind() belongs {PLACES['cbind']}.")
    return text[: commas[0]].strip(), text[commas[0] + 1 :].strip()


def _simplest(arithmetic: str) -> Expression:
    expression = Expression(f"I({arithmetic})", computed=True, exact=True)
    kind, name, *_ = expression.tree[1]
    return Expression(name, exact=True) if kind == "column" else expression


def _without_offsets(right: list[Token]) -> tuple[list[Token], list[str]]:
    """Those that are added to the formula. Any other is refused when its term is read."""
    kept: list[Token] = []
    offsets = []
    for token, after in pairwise([*right, "+"]):
        inner = _argument("offset", token)
        outermost = inner is not None and kept.count("(") == kept.count(")")
        if outermost and kept[-1] in ("~", "+") and after in ("+", "-"):
            offsets.append(f"({inner})" if re.search("[<>=&|]", str(inner)) else str(inner))
            kept = kept[:-1] if kept[-1] == "+" else [*kept, "1"]
        else:
            kept.append(token)
    return kept, offsets


def _refuse_operators(token: Expression, header: Header) -> None:
    """What R allows outside a function would be taken for a column's name."""
    if token.computed or token.text in header:
        return
    if re.match(r"[01] *\|", token.text):
        raise InputError("There are no random effects. For rows in groups, use cluster.")
    if "%in%" in token.text:
        raise InputError("For b %in% a, write a / b.")
    if re.search("[<>&|]|[=!]=", token.text):
        raise InputError(f"A condition goes inside I(), as in I({token.text}).")


def _expanded(
    response: Expression | None,
    outcomes: list[Expression],
    right: list[Token],
    header: Header,
    taken: list[str],
) -> Formula:
    parser = _Parser(right[1:] if right else [Expression(".")], every_column(header, taken), header)
    try:
        terms = parser.sum({frozenset(): ()})
    except RecursionError:
        raise InputError("The formula is nested too deeply.") from None
    if parser.tokens:
        raise parser.unexpected()
    intercept = terms.pop(frozenset(), None) is not None
    named = {frozenset(map(header.position, own.columns)): own.text for own in outcomes}
    for term in terms.values():
        if len(term) == 1 and (text := named.get(frozenset(map(header.position, term[0].columns)))):
            raise InputError(f"The outcome {text!r} cannot also be a predictor.")
    return Formula(response, sorted(terms.values(), key=len), intercept)


def _tokens(text: str, header: Header) -> list[Token]:
    if text.strip() in header:
        return [Expression(text.strip())]
    tokens: list[Token] = []
    pattern = re.compile(r"\s*(?:`([^`]*)`|(\*\*|[~+\-*:/^()])|([^`~+\-*:/^()]+))")
    position, text = 0, text.rstrip()
    while position < len(text):
        if not (match := pattern.match(text, position)):
            raise InputError("The formula has a backtick that is never closed.")
        quoted, symbol, word = match.groups()
        position = match.end()
        if symbol == ":" and text.startswith(":", position):
            raise InputError("Leave out the package's name: write ns(x, 3), not splines::ns(x, 3).")
        if symbol:
            tokens.append("^" if symbol == "**" else symbol)
        elif word and text.startswith("(", position):
            position = _closing(text, position)
            call = text[match.start(3) : position]
            tokens.append(Expression(call, computed=call not in header, exact=True))
        elif word and word.strip().isdecimal():
            tokens.append(word.strip())
        else:
            tokens.append(Expression(quoted if word is None else word.strip(), exact=True))
    return tokens


def _depths(text: str, start: int) -> Iterator[tuple[re.Match[str], int]]:
    """Each parenthesis, comma and quotation, and how many parentheses are open after it."""
    depth = 0
    for match in re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|[(),]""").finditer(text, start):
        depth += {"(": 1, ")": -1}.get(match[0], 0)
        yield match, depth


def _closing(text: str, opening: int) -> int:
    for match, depth in _depths(text, opening):
        if depth == 0:
            return match.end()
    raise InputError("The formula has a parenthesis that is never closed.")


class _Parser:
    """Recursive descent, from the loosest operators: + −, then * /, then :, then ^."""

    def __init__(self, tokens: list[Token], everything: list[Term], header: Header) -> None:
        self.tokens, self._everything, self._header = tokens[::-1], everything, header
        self._spellings: dict[int, Expression] = {}

    def sum(self, terms: Terms) -> Terms:
        sign = self._take("+", "-") or "+"
        while sign:
            if self._take("0"):
                sign, operand = "-" if sign == "+" else "+", _collect([()])
            else:
                operand = self._product()
            if sign == "+":
                terms.update({key: term for key, term in operand.items() if key not in terms})
            else:
                terms = {key: term for key, term in terms.items() if key not in operand}
            _limit(len(terms))
            sign = self._take("+", "-")
        return terms

    def _product(self) -> Terms:
        terms = self._interaction()
        while symbol := self._take("*", "/"):
            right = self._interaction()
            if symbol == "*":
                terms = terms | right | _crossed(terms, right)
            else:
                terms = terms | _crossed(_collect([sum(terms.values(), ())]), right)
        return terms

    def _interaction(self) -> Terms:
        terms = self._power()
        while self._take(":"):
            terms = _crossed(terms, self._power())
        return terms

    def _power(self) -> Terms:
        terms = base = self._atom()
        if self._take("^"):
            order = self._take(*"23456789")
            if not order or len(base) < 2:
                raise InputError(
                    "In a formula, (a + b)^2 gives interactions. For a power, write I(x**2)."
                )
            for _ in range(int(order) - 1):
                terms = terms | _crossed(terms, base)
        return terms

    def _atom(self) -> Terms:
        if self._take("("):
            terms = self.sum({})
            if not self._take(")"):
                raise self.unexpected()
            return terms
        if self._take("1"):
            return _collect([()])
        if not self.tokens or not isinstance(token := self.tokens[-1], Expression):
            raise self.unexpected()
        self.tokens.pop()
        _refuse_operators(token, self._header)
        if token == Expression("."):
            named = self._everything
        elif token.computed:
            token.tree  # noqa: B018 (refuse a bad term before any data is read)
            named = [(token,)]
        else:
            named = [(Expression(name, exact=True),) for name in self._header.entries(token.text)]
        return _collect([(self._one_spelling(expression),) for (expression,) in named])

    def _one_spelling(self, expression: Expression) -> Expression:
        """`. - Age` must remove the column `age`."""
        if expression.computed:
            return expression
        return self._spellings.setdefault(self._header.position(expression.text), expression)

    def _take(self, *symbols: str) -> str:
        return str(self.tokens.pop()) if self.tokens and self.tokens[-1] in symbols else ""

    def unexpected(self) -> InputError:
        token = self.tokens[-1] if self.tokens else None
        found = "its end" if token is None else repr(getattr(token, "text", token))
        return InputError(f"The formula cannot be read at {found}.")


def _collect(terms: Iterable[Term]) -> Terms:
    collected: Terms = {}
    for term in terms:
        collected.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
        _limit(len(collected))
    return collected


def _crossed(left: Terms, right: Terms) -> Terms:
    if len(left) * len(right) > MOST_PRODUCTS:
        raise InputError(
            f"The formula crosses {len(left):,} terms with {len(right):,}, over the limit of "
            f"{MOST_PRODUCTS:,} products."
        )
    return _collect(a + b for a in left.values() for b in right.values())


def _limit(count: int) -> None:
    if count > MOST_TERMS:
        raise InputError(f"The formula expands to more than {MOST_TERMS:,} terms.")
