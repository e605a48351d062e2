"""What is known to hold at a place in a function, and what follows from it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from tegula.ir.bounds import Bounds
from tegula.ir.nodes import Value
from tegula.passes.checks.claims import Claim, factors
from tegula.passes.checks.linear import Linear, LinearForms, added, extremes, scaled

# A proof is given up after so many steps, since most attempts are at what is false.
_STEPS = 24
_GAPS = {"less": 1, "less_equal": 0}


class Knowledge:
    def __init__(self) -> None:
        self.forms = LinearForms()
        self._order: dict[Value | None, int] = {None: -1}
        self._premises: dict[Value, tuple[Sequence[Value], ...]] = {}
        """A condition holds wherever all the conditions of one of its premises do."""
        self._margins: dict[Value, tuple[Linear, ...]] = {}
        """Forms that are not negative, each under the last of its values to be defined."""
        self._bounds: dict[Value, Bounds] = {}
        self._steps_left = 0

    def meet(self, value: Value) -> None:
        """Each integer should be met as it is defined."""
        self._rank(value)
        self.forms.wrapped(value)

    def _rank(self, term: Value | None) -> int:
        return self._order.setdefault(term, len(self._order))

    @contextmanager
    def scope(self) -> Iterator[None]:
        saved = self._premises.copy(), self._margins.copy(), self._bounds.copy()
        yield
        self._premises, self._margins, self._bounds = saved

    def bounds(self, value: Value) -> Bounds:
        return self._bounds.get(value, value.bounds)

    def form(self, value: Value) -> Linear:
        return self.forms.exact(value, self.bounds)

    def margin(self, condition: Value, truth: bool = True) -> Linear | None:
        """For a comparison of integers: a form that is negative exactly where it lacks that truth."""
        if op := condition.made_by("bitwise_not"):
            return self.margin(op["a"], not truth)
        if not (op := condition.made_by(*_GAPS)) or not op["a"].dtype.is_integer:
            return None
        margin = added(added(self.form(op["b"]), self.form(op["a"]), -1), {None: -_GAPS[op.name]})
        return margin if truth else added({None: -1}, margin, -1)

    def learn(self, claim: Claim) -> None:
        for condition in claim.required:
            self._premises[condition] = *self._premises.get(condition, ()), claim.given
            if not (claim.given or condition.shape) and (margin := self.margin(condition)):
                self.learn_margin(margin)

    def learn_branch(self, condition: Value, truth: bool) -> None:
        if truth:
            self.learn(Claim(factors(condition), ()))
        elif margin := self.margin(condition, False):
            self.learn_margin(margin)

    def learn_margin(self, margin: Linear) -> None:
        terms = [term for term in margin if term]
        for term in terms:
            coefficient, (low, high) = margin[term], self.bounds(term)
            rest = extremes(added(margin, {term: -coefficient}), self.bounds)[1]
            if coefficient > 0:
                low = max(low, -(rest // coefficient))
            else:
                high = min(high, rest // -coefficient)
            self._bounds[term] = (low, high) if low <= high else self.bounds(term)
        if len(terms) > 1:
            last = max(terms, key=self._rank)
            self._margins[last] = margin, *self._margins.get(last, ())

    def holds(self, condition: Value, given: Collection[Value] = ()) -> bool:
        """Whether a condition is known to hold wherever all the given ones do."""
        return self._follows(condition, given) or any(
            all(self._follows(each, given) or () in self._premises.get(each, ()) for each in premise)
            for premise in self._premises.get(condition, ())
        )

    def _follows(self, condition: Value, given: Collection[Value]) -> bool:
        if condition in given or condition.constant:
            return True
        intervals = [op for each in given if (op := each.made_by("interval"))]
        if outer := condition.made_by("interval"):
            return any(
                self.is_at_most(outer["start"], inner["start"])
                and self.is_at_most(inner["stop"], outer["stop"])
                for inner in intervals
                if inner.result.shape == condition.shape
            )
        if (margin := self.margin(condition)) is None:
            return False
        # An interval that has a position is not empty.
        lengths = (added(self.form(op["stop"]), self.form(op["start"]), -1) for op in intervals)
        return self.is_nonnegative(margin) or (
            not condition.shape
            and any(self.is_nonnegative(added(added(margin, {None: 1}), each, -1)) for each in lengths)
        )

    def is_at_most(self, a: Value, b: Value) -> bool:
        return a.bounds[1] <= b.bounds[0] or self.is_nonnegative(added(self.form(b), self.form(a), -1))

    def is_nonnegative(self, form: Linear) -> bool:
        self._steps_left = _STEPS
        return self._proves(form)

    def _proves(self, form: Linear) -> bool:
        """Eliminates the values of the form one by one, the last defined first."""
        low, high = extremes(form, self.bounds)
        self._steps_left -= 1
        if low >= 0 or high < 0 or self._steps_left < 0:
            return low >= 0
        last = max(form, key=self._rank)
        assert last
        coefficient = form[last]
        for margin in self._margins.get(last, ()):
            if margin[last] * coefficient > 0 and self._proves(
                added(scaled(form, abs(margin[last])), margin, -abs(coefficient))
            ):
                return True
        rest = {term: each for term, each in form.items() if term is not last}
        if self._proves_by_definition(rest, last, coefficient):
            return True
        worst = coefficient * self.bounds(last)[coefficient < 0]
        return worst > -(2**30) and self._proves(added(rest, {None: worst}))

    def _proves_by_definition(self, rest: Linear, value: Value, times: int) -> bool:
        """Whether `rest + times * value` is not negative, given how the value is computed."""
        if not (op := value.op) or not value.dtype.is_integer:
            return False
        match op.name:
            case "minimum" | "maximum" | "where":
                needs = any if op.name == ("minimum" if times < 0 else "maximum") else all
                return needs(self._proves(added(rest, self.form(each), times)) for each in op.operands[-2:])
            case "remainder" if times < 0 and self.bounds(op["b"])[0] > 0:
                return self._proves(added(rest, added(self.form(op["b"]), {None: -1}), times))
            case "floor_divide" if (divisor := int(op["b"].constant or 0)) > 0:
                multiple = added(self.form(op["a"]), {None: 0 if times < 0 else 1 - divisor})
                return self._proves(added(scaled(rest, divisor), multiple, times))
        return False
