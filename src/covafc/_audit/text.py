"""Sentences about targets and their scope, which the repr of an audit, the console and the report share."""

from collections.abc import Iterator
from numbers import Integral

from covafc._audit.scope import Scope
from covafc._audit.summary import StreamHistory
from covafc._fairness.targets import STREAM_ALLOWANCE_ROWS, Targets
from covafc._utils.formatting import format_count, quote_values

MIN_PRINTED_FRACTION = 0.001


def describe_targets(targets: Targets) -> str:
    """List the enabled targets. The result is empty if there are none.

    >>> describe_targets(Targets(max_disparity=0.05, min_cluster_size=10))
    'disparity at most 5%, clusters of at least 10 rows'
    """
    phrases = []
    if targets.max_disparity is not None:
        phrases.append(f"disparity at most {format_exact_percent(targets.max_disparity)}")
    if targets.max_gap is not None:
        phrases.append(f"gap at most {targets.max_gap:g}")
    if (balance := targets.min_balance) and targets.balance_allowance is not None:
        phrases.append(f"balance at least {balance:.3g} ({describe_balance(balance, targets.balance_allowance)})")
    elif balance:
        phrases.append(f"balance at least {balance:g} to within whole rows")
    if targets.min_cluster_size is not None:
        phrases.append(f"clusters of at least {_format_cluster_size(targets.min_cluster_size)}")
    if targets.max_cluster_size is not None:
        phrases.append(f"clusters of at most {_format_cluster_size(targets.max_cluster_size)}")
    return ", ".join(phrases)


def describe_balance(balance: float, allowance: int) -> str:
    """Explain a balance with an allowance in rows, for readers who do not know the term."""
    return (
        f"each group's share of each cluster is {balance:.3g} to {1 / balance:.3g} times its share of all rows, "
        f"give or take {format_count(allowance, 'row')}"
    )


def describe_guarantee(prefix: str, targets: Targets, scope: Scope) -> Iterator[str]:
    """Yield the headline of labels that satisfy `targets`. It starts with `prefix`, and names only enforced targets."""
    enforced = scope.select_enforced(targets)
    if targets.requires_attributes and not enforced.requires_attributes:
        yield "No target on the groups could be enforced: the check covers 0% of rows."
    if target_text := describe_targets(enforced):
        yield f"{prefix}{describe_coverage(targets, scope)}: {target_text}."


def describe_coverage(targets: Targets, scope: Scope) -> str:
    """Return a phrase such as " for 97.0% of rows", or an empty string if no target on groups is enforced."""
    if not scope.select_enforced(targets).requires_attributes:
        return ""
    has_unenforced_groups = 0 < scope.n_enforced_groups < scope.n_groups
    groups = f"{scope.n_enforced_groups:,} of {scope.n_groups:,} groups and " if has_unenforced_groups else ""
    return f" for {groups}{format_row_fraction(scope.covered_fraction)} of rows"


def describe_exclusions(targets: Targets, scope: Scope) -> Iterator[str]:
    """Yield a sentence for each reason why `targets` do not cover some rows."""
    if scope.small_group_fraction:
        measure = "gap" if targets.max_disparity is None else "disparity"
        disparity = scope.small_group_disparity
        bound = "" if disparity is None else f"; the disparity of such groups reaches {disparity:.0%}"
        rows = format_row_fraction(scope.small_group_fraction)
        yield f"{rows} of rows are in a group that is too small for the {measure} target{bound}."
    if scope.small_cluster_fraction:
        rows = format_row_fraction(scope.small_cluster_fraction)
        yield f"{rows} of rows are in a cluster that is too small for the balance target."
    if scope.missing_fraction:
        rows = format_row_fraction(scope.missing_fraction)
        yield f"{rows} of rows have a missing attribute, so their true groups were not checked."
    if names := scope.constant_attributes:
        yield f"Nothing was checked for {quote_values(names)}: an attribute needs at least two levels."


def format_row_fraction(fraction: float) -> str:
    """Format a percentage that is 0% or 100% only if it is exactly so.

    >>> [format_row_fraction(fraction) for fraction in (0, 0.00001, 0.5, 0.99999, 1)]
    ['0%', '<0.1%', '50.0%', '>99.9%', '100%']
    """
    if fraction in (0, 1):
        return f"{fraction:.0%}"
    if fraction < MIN_PRINTED_FRACTION:
        return f"<{MIN_PRINTED_FRACTION:.1%}"
    return f">{1 - MIN_PRINTED_FRACTION:.1%}" if fraction > 1 - MIN_PRINTED_FRACTION else f"{fraction:.1%}"


def format_exact_percent(fraction: float) -> str:
    """Format a target with the digits that the user gave, instead of a fixed number of decimals."""
    return f"{100 * fraction:g}%"


def _format_cluster_size(size: float) -> str:
    return format_count(int(size), "row") if isinstance(size, Integral) else format_exact_percent(size)


def describe_history(history: StreamHistory) -> str:
    """State how the targets held after each row of a stream."""
    violation, allowance = f"{history.max_violation:.1f} rows", f"{STREAM_ALLOWANCE_ROWS} rows"
    if history.n_misses:
        n_misses = format_count(history.n_misses, "row")
        return f"Missed by more than {allowance} after {n_misses} of the stream, and by up to {violation}."
    return f"After each row, the targets held to within {violation} (the allowance is {allowance})."
