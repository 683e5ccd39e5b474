from dataclasses import dataclass

from bellmark import from_rows


@dataclass(frozen=True)
class Params:
    win: float = 0.4


def build(params):
    rows = []
    for coins in range(1, 5):
        rows.append((coins, "bet", coins + 1, params.win, 0, coins == 4))
        rows.append((coins, "bet", coins - 1, 1 - params.win, 0, coins == 1))
        rows.append((coins, "leave", None, 1, coins, True))
    return from_rows(rows, start=2)
