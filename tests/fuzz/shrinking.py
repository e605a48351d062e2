"""Makes a failing kernel small, by editing the generator's choices and not the text, so it stays valid."""


def shrink(generate, seed, backend, verdict, worker, most_steps):
    """The smallest case found that fails in the same way, and its verdict."""
    (best, program), edits, tried = generate(seed), {}, set()
    # Each try at a hang takes the whole time limit.
    steps = iter(range(most_steps if verdict.fault != "SIGPROF" else most_steps // 50))

    def adopt(case):
        nonlocal best, verdict
        if next(steps, None) is None or (found := worker.judge(case, backend)).fault != verdict.fault:
            return False
        best, verdict = case, found
        return True

    kept = slice(None)
    for number, launch in enumerate(best.launches):
        if adopt(best._replace(launches=[launch])):
            kept = slice(number, number + 1)
            break

    def untried():
        """Cuts come first, outermost first. Then a part may take the place of the whole."""
        cuts = [(node, None) for node in program.descendants]
        lifts = [(node, inner) for node, inside in program.descendants.items() for inner in inside]
        return next((edit for edit in cuts + lifts if edit not in tried), None)

    while edit := untried():
        tried.add(edit)
        case, edited = generate(seed, edits | dict([edit]))
        if len(case.source) < len(best.source) and adopt(case._replace(launches=case.launches[kept])):
            edits, program = edited.edits, edited

    for simpler in best.simplifications():
        if (case := simpler(best)) != best:
            adopt(case)
    return best, verdict
