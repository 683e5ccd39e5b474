"""An environment in Python: a shop orders stock each morning, and demand is binomial.

run -m algo=ucb_hoeffding,ucbvi env=examples/inventory.py env.capacity=3,6
"""

from dataclasses import dataclass
from math import comb

from bellmark import from_rows
from bellmark.envs.parameters import Count, Probability


@dataclass(frozen=True)
class Params:
    capacity: Count = 4  # items that the shelf holds
    customers: Count = 3  # a day
    buying: Probability = 0.6  # the chance that a customer wants an item
    price: float = 8.0
    cost: float = 3.0  # of an item ordered
    holding: float = 1.0  # of an item kept overnight


def transitions(params):
    """Rows (state, action, next state, probability, reward). A fuller shelf offers fewer orders."""
    n, p = params.customers, params.buying
    for stock in range(params.capacity + 1):
        for order in range(params.capacity - stock + 1):
            for demand in range(n + 1):
                sold = min(demand, stock + order)
                left = stock + order - sold
                profit = params.price * sold - params.cost * order - params.holding * left
                chance = comb(n, demand) * p**demand * (1 - p) ** (n - demand)
                yield stock, f"order {order}", left, chance, profit


def build(params):
    return from_rows(transitions(params), start=0)
