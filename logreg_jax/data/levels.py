"""Learn a factor's levels from the training rows, and find them again in new ones."""

import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np

from logreg_jax.data.files.cells import DOUBTFUL, ZERO_PADDED, number_or_none
from logreg_jax.data.table import Factor, Label, folded, spaced
from logreg_jax.errors import InputError, listing
from logreg_jax.runtime import processes

MANY_LEVELS = 100

Spelling = Callable[[Label], str]


def level_counts(factor: Factor) -> Counter[Label]:
    """The levels that occur in any process, in the factor's order."""
    counts: Counter[Label] = Counter()
    for pairs in processes.gather(list(zip(factor.levels, factor.counts().tolist(), strict=True))):
        counts.update(dict(pairs))
    return +counts


def alphabetical(level: Label) -> tuple[str, str]:
    """So that "no" comes before "Yes"."""
    return str(level).casefold(), str(level)


def is_code(level: Label) -> bool:
    """In a word, case is a slip of typing. In a short code such as Aa it may be the meaning."""
    return len(spaced(level)) < 3 and folded(level) not in ("no", "na")


def spelling(level: Label) -> str:
    """What two texts must share to be one level."""
    return spaced(level) if is_code(level) else folded(level)


def in_order(levels: Sequence[Label]) -> tuple[Label, ...]:
    """By value if all are numbers, and otherwise as text."""
    numeric = not np.isnan(np.array([number_or_none(level) for level in levels], float)).any()
    return tuple(sorted(levels, key=float if numeric else alphabetical))


def merge_spellings(counts: Counter[Label], name: str, notes: list[str]) -> Counter[Label]:
    """Levels that differ only in letter case become the commonest of them."""
    groups: dict[str, list[Label]] = {}
    for level, _ in counts.most_common():
        groups.setdefault(folded(level), []).append(level)
    for spellings in groups.values():
        if len(spellings) > 1:
            notes.append(f"{name}: {listing(spellings)} were taken as one level.")
    return Counter({group[0]: sum(counts[s] for s in group) for group in groups.values()})


def learn_levels(factor: Factor, name: str, trusted: bool, notes: list[str]) -> tuple[Label, ...]:
    """`trusted` means that the user asked for categories, so they are taken as they are."""
    counts = level_counts(factor)
    if factor.declared:
        return tuple(counts)
    if not trusted:
        if len(counts) == 1 and folded(only := next(iter(counts))) in DOUBTFUL:
            raise InputError(f"Column {name!r} has no value but {only!r}. Leave it out.")
        _reject_short_variants(counts, name)
        counts = merge_spellings(counts, name, notes)
        _reject_identifier(counts, name)
        if padded := _zero_padded(counts):
            notes.append(
                f"{name} has leading zeros, as in {padded!r}, so it was taken as categories. "
                f"For numbers, write I({name})."
            )
        if len(counts) > MANY_LEVELS:
            notes.append(f"{name} has {len(counts):,} levels, each with its own coefficient.")
    note_doubtful(counts, name, notes)
    return in_order(list(counts))


def note_doubtful(counts: Counter[Label], name: str, notes: list[str]) -> None:
    """Levels that may be missing values, or slips of typing."""
    for level, count in counts.items():
        bare = str(level).strip(".,;:!?*'\"")
        if str(level).lower() in DOUBTFUL:
            notes.append(
                f"{name}: {level!r} ({count:,} rows) was kept as a level. "
                f"If it means missing, pass --missing {shlex.quote(str(level))}."
            )
        elif bare != level and isinstance(level, str) and bare in counts:
            notes.append(
                f"{name}: {level!r} ({count:,} rows) was kept apart from {bare!r} "
                f"({counts[bare]:,} rows). If they are one level, make them agree."
            )


def _zero_padded(counts: Counter[Label]) -> str | None:
    """An example, if the levels are all numbers."""
    if any(number_or_none(level) is None for level in counts):
        return None
    return next((str(level) for level in counts if ZERO_PADDED.match(str(level))), None)


def _reject_short_variants(counts: Counter[Label], name: str) -> None:
    short = Counter(folded(level) for level in counts if is_code(level))
    clashing = [v for v in counts if short[folded(v)] > 1]
    if clashing:
        raise InputError(
            f"Column {name!r} has levels that differ only in letter case: {listing(clashing)}. "
            f"Make them agree, or write C({name}) to keep them apart."
        )


def _reject_identifier(counts: Counter[Label], name: str) -> None:
    rows, singles = counts.total(), sum(count == 1 for count in counts.values())
    mostly_unique = len(counts) >= 8 and 2 * singles > rows
    if mostly_unique or (len(counts) > 50 and 2 * len(counts) > rows):
        as_numbers = f" For numbers, write I({name})." if _zero_padded(counts) else ""
        raise InputError(
            f"Column {name!r} has {len(counts):,} different values in {rows:,} rows, such as "
            f"{listing(counts, 2)}: it looks like an id or free text. Leave it out with "
            f"'. - {name}', or write C({name}) if these really are categories.{as_numbers}"
        )


def find_levels(factor: Factor, levels: Sequence[Label], spell: Spelling = folded) -> list[int]:
    """For each of the factor's levels its position in `levels`, or −1 if it is not there.

    A level may come back as any text that `spell` makes the same, or as 1.0 or "1" for 1, or as 1
    for True. But the codes "250.1" and "250.10" differ, and so do long ones that a float could not
    tell apart.
    """
    all_text = all(isinstance(level, str) for level in (*levels, *factor.levels))

    def key(level: Label) -> object:
        number = {"true": 1.0, "false": 0.0}.get(folded(level), number_or_none(level))
        if number is None or (all_text and not number.is_integer()):
            return spell(level)
        return Decimal(str(level)) if abs(number) >= 2**53 else number

    exact = {str(level): position for position, level in enumerate(levels)}
    found = [exact.get(str(level), -1) for level in factor.levels]
    if -1 not in found:
        return found
    if factor.values and None not in map(number_or_none, levels):
        labels = {level for level in factor.levels if isinstance(level, str)}
        if labels.isdisjoint(exact):  # the training rows had the bare codes
            return find_levels(Factor(factor.codes, factor.values), levels)
    keys = Counter(map(key, levels))
    loose = {key(level): position for position, level in enumerate(levels) if keys[key(level)] == 1}
    return [exact[str(v)] if str(v) in exact else loose.get(key(v), -1) for v in factor.levels]


def unseen_as_missing(
    factor: Factor, levels: Sequence[Label], only_doubtful: bool, spell: Spelling = folded
) -> Factor:
    """Blank out the levels that were not trained on; or just those such as "NA"."""
    unseen = np.array(find_levels(factor, levels, spell), int) < 0
    if only_doubtful:
        unseen &= np.array([str(level).lower() in DOUBTFUL for level in factor.levels], bool)
    return factor.without(unseen.tolist())
