"""Runs of BFS, DFS and Bellman-Ford on random graphs. A step is labelled by the next."""

import numpy as np
import torch
from torch_geometric.data import Data

UNVISITED, CURRENT, WAITING, DONE = range(4)
MAX_NODES, FAR = 16, 20.0


def random_graph(random):
    """The number of nodes, and each undirected edge in both directions."""
    nodes = int(random.integers(5, MAX_NODES + 1))
    upper = np.triu(random.random((nodes, nodes)) < random.uniform(1.5, 3.5) / nodes, 1)
    return nodes, np.array((upper | upper.T).nonzero())


def snapshot(x, edges, y, edge_attr=None):
    data = Data(torch.tensor(x).float().reshape(len(x), -1), torch.tensor(edges), y=torch.tensor(y))
    if edge_attr is not None:
        data.edge_attr = torch.tensor(edge_attr).float()[:, None]
    return data


def run_bfs(random):
    nodes, (source, target) = random_graph(random)
    visited = np.arange(nodes) == random.integers(nodes)
    while True:
        after = visited | np.isin(np.arange(nodes), target[visited[source]])
        yield snapshot(visited, np.array([source, target]), after.astype(int))
        if (after == visited).all():
            return
        visited = after


def run_dfs(random):
    """The current node goes on to its unvisited neighbour of highest priority, or back."""
    nodes, (source, target) = random_graph(random)
    priority = random.permutation(MAX_NODES)[:nodes] + 1
    state, parent = np.full(nodes, UNVISITED), np.full(nodes, -1)
    node = int(random.integers(nodes))
    state[node] = CURRENT
    while node >= 0:
        x, child = np.column_stack([np.eye(4)[state], priority]), parent[source] == target
        choices = [other for other in source[target == node] if state[other] == UNVISITED]
        if choices:
            following = max(choices, key=priority.__getitem__)
            state[node], parent[following] = WAITING, node
        else:
            state[node], following = DONE, parent[node]
        if (node := following) >= 0:
            state[node] = CURRENT
        yield snapshot(x, np.array([source, target]), state.copy(), child)


def run_bellman_ford(random):
    nodes, (source, target) = random_graph(random)
    weights = np.triu(random.uniform(0, 4, (nodes, nodes)))
    weight = (weights + weights.T)[source, target].astype(np.float32)
    distance = np.full(nodes, FAR, np.float32)
    distance[random.integers(nodes)] = 0
    while True:
        after = distance.copy()
        np.minimum.at(after, target, distance[source] + weight)
        yield snapshot(distance, np.array([source, target]), after, weight)
        if (after == distance).all():
            return
        distance = after


def steps(run, count, seed):
    """At most four steps of any one run, in a random order."""
    random, found = np.random.default_rng(seed), []
    while len(found) < count:
        whole = list(run(random))
        found += [whole[at] for at in random.permutation(len(whole))[:4]]
    return [found[at] for at in random.permutation(count)]


def bfs(count=600, seed=0):
    return steps(run_bfs, count, seed)


def dfs(count=600, seed=0):
    return steps(run_dfs, count, seed)


def bellman_ford(count=600, seed=0):
    return steps(run_bellman_ford, count, seed)
