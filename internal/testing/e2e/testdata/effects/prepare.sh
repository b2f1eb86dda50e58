# Makes the workspace that blocks.txt runs on.
mkdir -p data/raw logs out docs src/app tests scripts tmp
printf 'region,amount\nnorth,3\nsouth,1\nnorth,3\neast,\n' | tee data.csv data/raw/jan.csv data/raw/feb.csv data/clean.csv out/summary.csv out/north.csv >/dev/null
echo '{"debug": true, "output": "out/result.json"}' | tee config.json out/result.json >/dev/null
printf '[main]\nlevel = 1\n' > settings.ini
printf '<a><b>1</b></a>' > feed.xml
printf 'TODO pear\napple\nfig\napple\n' | tee notes.txt README.md docs/guide.md docs/old.md logs/app.log logs/db.log logs/app.log.1 tmp/a.tmp tmp/b.tmp report.txt 'my notes.txt' out/chart.png out/part1.txt out/model.pkl out/array.npy >/dev/null
printf 'tmp/a.tmp\ntmp/b.tmp\n' > stale.list
ln -s data.csv latest.csv
python -c "import sqlite3; c = sqlite3.connect('shop.db'); c.execute('create table t (n)'); c.execute('insert into t values (1)'); c.commit()"
mkdir /tmp/old && echo older > /tmp/old/notes.txt && tar czf backup.tar.gz -C /tmp/old notes.txt && (cd /tmp/old && python -m zipfile -c /workspace/backup.zip notes.txt)
cat > utils.py <<'PY'
import json, os
REPORT = "report.txt"
def total(values):
    return sum(values)
def load(path):
    with open(path) as f:
        return json.load(f)
def save(data, path="config.json"):
    with open(path, "w") as f:
        json.dump(data, f)
def clear_logs():
    for name in os.listdir("logs"):
        os.remove(os.path.join("logs", name))
PY
touch src/app/__init__.py
cat > src/app/store.py <<'PY'
from pathlib import Path
ROOT = Path(__file__).resolve().parent.parent.parent
class Store:
    def __init__(self, name):
        self.path = ROOT / name
    def read(self):
        return self.path.read_text()
    def write(self, text):
        self.path.write_text(text)
PY
cat > src/app/core.py <<'PY'
from .store import Store
def add(a, b):
    return a + b
def publish():
    Store("report.txt").write("published")
PY
cat > tests/test_core.py <<'PY'
import sys
sys.path.insert(0, "src")
from app.core import add
def test_add(tmp_path):
    (tmp_path / "x").write_text("1")
    assert add(1, 2) == 3
PY
cat > scripts/export.py <<'PY'
import argparse, shutil
def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("source")
    parser.add_argument("--output", default="out/summary.csv")
    args = parser.parse_args()
    shutil.copy(args.source, args.output)
if __name__ == "__main__":
    main()
PY
printf '#!/bin/sh\ncd "$(dirname "$0")/.."\nrm -f tmp/*.tmp\n' > scripts/clean.sh
printf '#!/bin/sh\nwc -l "$1"\n' > scripts/count.sh
chmod +x scripts/*.sh
printf 'clean:\n\trm -f out/*.csv\n' > Makefile
git init -q && git add . && git commit -qm first
echo edited >> README.md
echo untracked > scratch.txt
