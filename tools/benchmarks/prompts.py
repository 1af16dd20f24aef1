"""The fixed prompts of the speculation benchmark, by kind."""

from pathlib import Path

TEXTS = Path(__file__).with_name("texts")

INVENTORY = """\
class Inventory:
    def __init__(self):
        self.items = {}

    def add(self, name, count):
        if count <= 0:
            raise ValueError("count must be positive")
        self.items[name] = self.items.get(name, 0) + count

    def remove(self, name, count):
        if self.items.get(name, 0) < count:
            raise KeyError(f"not enough of {name}")
        self.items[name] -= count
        if self.items[name] == 0:
            del self.items[name]

    def total(self):
        return sum(self.items.values())
"""
SEARCH = """\
int find(const int *values, int count, int wanted) {
    int low = 0;
    int high = count - 1;
    while (low <= high) {
        int middle = low + (high - low) / 2;
        if (values[middle] == wanted) {
            return middle;
        } else if (values[middle] < wanted) {
            low = middle + 1;
        } else {
            high = middle - 1;
        }
    }
    return -1;
}
"""
ORDERS = """\
function totalsByCustomer(orders) {
  var totals = {};
  for (var i = 0; i < orders.length; i++) {
    var order = orders[i];
    if (order.status === "cancelled") {
      continue;
    }
    if (!(order.customer in totals)) {
      totals[order.customer] = 0;
    }
    totals[order.customer] += order.price * order.quantity;
  }
  return totals;
}
"""


def edit(change: str, language: str, code: str) -> str:
    # With the request first, a small model copies the code and leaves the change out.
    request = "Rewrite the code above with this change, and reply with the code alone"
    return f"```{language}\n{code}```\n\n{request}: {change}"


def summary(name: str) -> str:
    text = (TEXTS / name).read_text(encoding="utf-8")[:1200]
    return f"Summarize this passage in three sentences.\n\n{text.rpartition('.')[0]}."


PROMPTS = {
    "code editing": [
        edit("Add type hints to every method.", "python", INVENTORY),
        edit(
            "Rename the function to `binary_search` and the variable `middle` to `mid`.",
            "c",
            SEARCH,
        ),
        edit("Use `let` and `const` in place of `var`.", "javascript", ORDERS),
    ],
    "summarising": [summary(name) for name in ("alice.txt", "opticks.txt", "workshop.txt")],
    "prose": [
        "Describe a harbour at dawn in one short paragraph.",
        "Explain in a few sentences why the sky is blue.",
        "Write a short note that thanks a neighbour for watering my plants.",
    ],
}
