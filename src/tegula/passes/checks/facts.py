"""What is known to hold at a place in a function, and what follows from it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from tegula.ir.bounds import Bounds, fits
from tegula.ir.nodes import Op, Value
from tegula.passes.checks.claims import Claim, factors, options
from tegula.passes.checks.linear import Linear, LinearForms, added, extremes, scaled, shifted

# A proof is given up after so many steps, since most attempts are at what is false.
_STEPS = 24
_MAX_MARGINS = 8
LARGE = 2**30
"""A bound beyond this comes from a dtype, and says nothing of use."""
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
        self.rank(value)
        self.forms.wrapped(value)

    def rank(self, term: Value | None) -> int:
        """The order of definition."""
        return self._order.setdefault(term, len(self._order))

    @property
    def next_rank(self) -> int:
        return len(self._order)

    @contextmanager
    def scope(self) -> Iterator[None]:
        saved = self._premises.copy(), self._margins.copy(), self._bounds.copy()
        yield
        self._premises, self._margins, self._bounds = saved

    def bounds(self, value: Value) -> Bounds:
        return self._bounds.get(value, value.bounds)

    def form(self, value: Value) -> Linear:
        """A form that equals the value."""
        form, (low, high) = self.forms.wrapped(value), value.dtype.limits
        if value in form or fits(extremes(form, self.bounds), value.dtype):
            return form
        ends = shifted(form, -low), shifted(scaled(form, -1), high)
        return form if all(map(self._follows_from_a_margin, ends)) else {value: 1}

    def _follows_from_a_margin(self, form: Linear) -> bool:
        last = max(form, key=self.rank, default=None)
        weaker = self._eliminations(form, last) if last else ()
        return any(extremes(each, self.bounds)[0] >= 0 for each in (form, *weaker))

    def _eliminations(self, form: Linear, term: Value) -> Iterator[Linear]:
        """Forms without the term. If one of them is not negative, then neither is this one."""
        for margin in self._margins.get(term, ()):
            if margin[term] * form[term] > 0:
                yield added(scaled(form, abs(margin[term])), margin, -abs(form[term]))

    def margin(self, condition: Value, truth: bool = True) -> Linear | None:
        """For a comparison of integers: a form that is negative exactly where it lacks that truth."""
        if op := condition.made_by("bitwise_not"):
            return self.margin(op["a"], not truth)
        if not (op := condition.made_by(*_GAPS)) or not op["a"].dtype.is_integer:
            return None
        margin = added(added(self.form(op["b"]), self.form(op["a"]), -1), {None: -_GAPS[op.name]})
        return margin if truth else added({None: -1}, margin, -1)

    def margins(self, condition: Value, truth: bool = True) -> list[Linear]:
        """Forms that are not negative where the condition has that truth."""
        if truth:
            return self.margins_of(factors(condition))
        margins = (self.margin(each, False) for each in options(condition))
        return [margin for margin in margins if margin]

    def margins_of(self, conditions: Iterable[Value]) -> list[Linear]:
        return [margin for margin in map(self.margin, conditions) if margin]

    def learn(self, claim: Claim) -> None:
        for condition in claim.required:
            self._premises[condition] = *self._premises.get(condition, ()), claim.given
            if not claim.given and (margin := self.margin(condition)):
                self.learn_margin(margin)

    def learn_branch(self, condition: Value, truth: bool) -> None:
        if truth:
            self.learn(Claim(factors(condition), ()))
            return
        for margin in self.margins(condition, False):
            self.learn_margin(margin)

    def learn_turn(self, turn: Linear, count: Value) -> Linear:
        """Works back from the count of a loop to the ends of its range. Gives the plainest exact margin."""
        exact = margin = shifted(added(self.form(count), turn, -1), -1)
        while margin:
            self.learn_margin(margin)
            last = max((term for term in margin if term not in turn), key=self.rank, default=None)
            if not last or not (op := last.op) or margin[last] < 0:
                break
            rest, times = added(margin, {last: -margin[last]}), margin[last]
            if op.name == "floor_divide" and (step := int(op["b"].constant or 0)) > 0:
                margin = added(scaled(rest, step), self.form(op["a"]), times)
            elif (chosen := self._only_choice(op, rest, times)) is not None:
                is_exact, margin = exact is margin, added(rest, self.form(chosen), times)
                exact = margin if is_exact else exact
            else:
                break
        return exact

    def _only_choice(self, op: Op, rest: Linear, times: int) -> Value | None:
        """The operand that the result must be, if `rest + times * result` is not to be negative."""
        if op.name == "minimum" and (op["b"].constant or 0) > LARGE:
            return op["a"]
        if op.name not in ("maximum", "where"):
            return None
        chosen, other = op.operands[-2:]
        if extremes(added(rest, self.form(other), times), self.bounds)[1] >= 0:
            return None
        if op.name == "where":
            self.learn_branch(op["mask"], True)
        return chosen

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
            last = max(terms, key=self.rank)
            self._margins[last] = margin, *self._margins.get(last, ())[: _MAX_MARGINS - 1]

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
        last = max(form, key=self.rank)
        assert last
        if any(map(self._proves, self._eliminations(form, last))):
            return True
        coefficient = form[last]
        rest = {term: each for term, each in form.items() if term is not last}
        if self._proves_by_definition(rest, last, coefficient):
            return True
        worst = coefficient * self.bounds(last)[coefficient < 0]
        return worst > -LARGE and self._proves(added(rest, {None: worst}))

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
