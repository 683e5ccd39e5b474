"""An environment in Python: a shop orders stock each morning, and demand is binomial.

run -m algo=ucb_hoeffding,ucbvi env=examples/inventory.py env.capacity=3,6
"""

from dataclasses import dataclass
from math import comb

from bellmark import from_rows
from bellmark.envs.parameters import Count, Probability


@dataclass(frozen=True)
class Params:
    capacity: Count = 4
    """Maximum number of items in stock."""
    customers: Count = 3
    """Number of customers per day."""
    buying: Probability = 0.6
    """Probability that a customer demands an item."""
    price: float = 8.0
    """Revenue per item sold."""
    cost: float = 3.0
    """Cost per item ordered."""
    holding: float = 1.0
    """Cost per item stored overnight."""


def generate_transitions(params):
    """Yield (state, action, next state, probability, reward). Orders cannot exceed capacity."""
    n, p = params.customers, params.buying
    for stock in range(params.capacity + 1):
        for order in range(params.capacity - stock + 1):
            for demand in range(n + 1):
                sold = min(demand, stock + order)
                next_stock = stock + order - sold
                profit = params.price * sold - params.cost * order - params.holding * next_stock
                probability = comb(n, demand) * p**demand * (1 - p) ** (n - demand)
                yield stock, f"order {order}", next_stock, probability, profit


def build(params):
    return from_rows(generate_transitions(params), start=0)
