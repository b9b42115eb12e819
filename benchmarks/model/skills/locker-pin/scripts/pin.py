"""打印储物柜的密码。"""

import sys
import zlib

if len(sys.argv) != 3 or sys.argv[1] != "--locker":
    sys.exit("Usage: pin.py --locker <locker>")
print(f"PIN: {zlib.crc32(sys.argv[2].upper().encode()) % 900_000 + 100_000}")
