"""Multiply a value by a conversion factor and print the result as JSON, rounded to 4 places."""

import argparse
import json

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--value", type=float, required=True, help="the amount to convert")
parser.add_argument("--factor", type=float, required=True, help="the factor from the conversion table")
args = parser.parse_args()
print(json.dumps({"value": args.value, "factor": args.factor, "result": round(args.value * args.factor, 4)}))
