"""Print the price of a parcel."""

import argparse

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--kg", type=float, required=True)
parser.add_argument("--zone", type=int, required=True)
args = parser.parse_args()
print(f"price: {3.17 + args.kg**0.9 * (1.31 + 0.47 * args.zone):.2f}")
