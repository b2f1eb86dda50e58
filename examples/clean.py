import csv

with open("sales.csv") as source:
    rows = [row for row in csv.reader(source) if all(row)]
with open("sales.csv", "w") as target:
    csv.writer(target, lineterminator="\n").writerows(rows)
print(len(rows) - 1, "rows kept")
