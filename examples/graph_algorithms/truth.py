"""What one step of each algorithm does, from its definition. Inference never sees this file.

Each list specifies its step in full, and no property in it follows from the others. Bellman-Ford's
hold exactly; {e} stands for a tolerance, which a float32 network needs.
"""

CHOSEN = (
    "any(neighbour.current = 1 and "
    "not any(neighbour.unvisited = 1 and neighbour.priority > self.priority))"
)
RETURNED = "any(neighbour.current = 1 and edge.child = 1 and all(neighbour.unvisited = 0))"
OFFER = "neighbour.distance + edge.weight"

TRUTH = {
    "bfs": [
        "any(neighbour.visited = 1) => class = visited_next",
        "self.visited = 0 and all(neighbour.visited = 0) => class = unvisited_next",
        "self.visited = 1 => class = visited_next",
    ],
    "dfs": [
        "self.done = 1 => class = done_next",
        "self.current = 1 and any(neighbour.unvisited = 1) => class = waiting_next",
        "self.current = 1 and all(neighbour.unvisited = 0) => class = done_next",
        f"self.unvisited = 1 and {CHOSEN} => class = current_next",
        f"self.unvisited = 1 and not {CHOSEN} => class = unvisited_next",
        f"self.waiting = 1 and {RETURNED} => class = current_next",
        f"self.waiting = 1 and not {RETURNED} => class = waiting_next",
    ],
    "bellman_ford": [
        "true => next <= self.distance + {e}",
        f"true => all(next <= {OFFER} + {{e}})",
        f"all({OFFER} >= self.distance) => next = self.distance +- {{e}}",
        f"any({OFFER} <= self.distance) => any(next = {OFFER} +- {{e}})",
    ],
}
