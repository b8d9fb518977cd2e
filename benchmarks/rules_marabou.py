"""Marabou's side of rules_check.py and rules_explain.py. It runs in Marabou's own environment."""

import json
import multiprocessing
import os
import sys
import time

import numpy as np
from maraboupy import Marabou, MarabouNetwork
from nnet import read_nnet


def witness(layers, ends, winner, sign, rows=(), states=()) -> list[float] | None:
    """Where a rival reaches the winner, given rows (neurons, weights, ceiling) and states."""
    for rival in set(range(len(layers[-1][1]))) - {winner}:
        query = MarabouNetwork.MarabouNetwork()
        values = inputs = [query.getNewVariable() for _ in ends[0]]
        for variable, low, high in zip(inputs, *ends, strict=True):
            query.setLowerBound(variable, low)
            query.setUpperBound(variable, high)
        before = []
        for at, (weights, bias) in enumerate(layers, 1):
            before.append([query.getNewVariable() for _ in bias])
            for variable, row, constant in zip(before[-1], weights.tolist(), bias, strict=True):
                query.addEquality([*values, variable], [*row, -1], -constant)
            if at < len(layers):
                values = [query.getNewVariable() for _ in bias]
                for pair in zip(before[-1], values, strict=True):
                    query.addRelu(*pair)
        for neurons, weights, ceiling in rows:
            query.addInequality([inputs[at] for at in neurons], weights, ceiling)
        for layer, at, on in states:
            (query.setLowerBound if on else query.setUpperBound)(before[layer][at], 0)
        query.inputVars, query.outputVars = [np.array(inputs)], [np.array(before[-1])]
        query.addInequality([before[-1][winner], before[-1][rival]], [sign, -sign], 0)
        verdict, values, _ = query.solve(verbose=False, options=Marabou.createOptions(verbosity=0))
        if verdict not in ("sat", "unsat"):
            raise RuntimeError(verdict)
        if verdict == "sat":
            return [values[variable] for variable in inputs]
    return None


def rule(job) -> str:
    layers = read_nnet(job["network"])[0][job["layer"] :]
    if (found := witness(layers, job["ends"], job["winner"], job["sign"], job["rows"])) is None:
        return "unsat"
    # Marabou works in floating point, so its witness is run through the layers.
    values = np.array(found)
    beyond = [values[neurons] @ weights - ceiling for neurons, weights, ceiling in job["rows"]]
    beyond = max(*beyond, *(job["ends"][0] - values), *(values - job["ends"][1]))
    for at, (weights, bias) in enumerate(layers):
        values = weights @ (values.clip(0) if at else values) + bias
    lead = np.delete(job["sign"] * (values[job["winner"]] - values), job["winner"]).min()
    return f"sat, {beyond:.2g} beyond the conditions and with a lead of {lead:.2g}"


def explain(job) -> str:
    """Algorithm 1, through layer 1."""
    layers, (mean, scale), ends = read_nnet(job["network"])
    values, signature = (np.array(job["x"]) - mean) / scale, []
    for layer, (weights, bias) in enumerate(layers[:-1]):
        values = np.maximum(weights @ values + bias, 0)
        signature.append([(layer, at, value > 0) for at, value in enumerate(values)])

    def valid(pattern) -> bool:
        states = [state for layer in pattern for state in layer]
        return not witness(layers, (ends - mean) / scale, job["winner"], job["sign"], (), states)

    if not valid(signature):
        return "fallback"
    while signature and valid(signature[:-1]):
        signature.pop()
    for state in [*signature[-1]] if signature else ():
        fewer = [other for other in signature[-1] if other != state]
        if valid([*signature[:-1], fewer]):
            signature[-1] = fewer
    return "minimal"


def answer(job, pipe) -> None:
    start = time.perf_counter()
    try:
        verdict = {"rule": rule, "explain": explain}[job["task"]](job)
    except Exception as error:
        verdict = f"error {error!r:.100}"
    pipe.send([verdict, time.perf_counter() - start])


def main() -> None:
    """A list of jobs in, and [verdict, seconds] out for each. A job is stopped at its limit."""
    replies, found = os.fdopen(os.dup(1), "w"), []
    os.dup2(2, 1)
    for job in json.load(sys.stdin):
        near, far = multiprocessing.Pipe()
        process = multiprocessing.Process(target=answer, args=(job, far))
        process.start()
        answered = near.poll(job["limit"])
        stopped = "timed-out" if process.is_alive() else "crashed"
        found.append(near.recv() if answered else [stopped, job["limit"]])
        process.kill()
    json.dump(found, replies)
    replies.close()


if __name__ == "__main__":
    main()
