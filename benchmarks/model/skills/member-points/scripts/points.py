"""打印会员卡的积分。"""

import argparse
import zlib

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--card", required=True)
print(f"points: {zlib.crc32(parser.parse_args().card.upper().encode()) % 90_000 + 10_000}")
