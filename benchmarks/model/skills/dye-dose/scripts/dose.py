"""Print the grams of dye for a batch."""

import argparse

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--metres", type=float, required=True)
parser.add_argument("--uptake", type=float, required=True)
args = parser.parse_args()
print(f"grams: {7.3 + args.metres**0.8 * args.uptake / 41:.2f}")
