"""A suite makes a benchmark for each cell as its turn comes, and sums up their statuses."""
