package effects

import (
	"cmp"
	"regexp"
	"strings"
)

var (
	writingSQL = regexp.MustCompile(`(?i)\b(?:insert|update|delete|create|drop|alter|replace\s+into|vacuum|reindex|analyze|truncate|pragma\s+\w+\s*=|pragma\s+(?:\w*(?:version|mode|id|size)\s*\(|optimize|wal_))|(?:^|;)\s*[` + wildcards + `]`)
	exportSQL  = regexp.MustCompile(`(?is)\b(?:copy\b.*\bto|into|attach(?:\s+database)?|export\s+database)\s+'([^']+)'`)
)

// runSQL reads statements for the database in a file.
func (a *analysis) runSQL(file, statements string) {
	if writingSQL.MatchString(statements) {
		a.write(file, nil)
	}
	for _, match := range exportSQL.FindAllStringSubmatch(statements, -1) {
		a.write(match[1], nil)
	}
}

func (p *python) openDatabase(c call) (databases value) {
	for _, name := range orElse(c.arg("0 database url"), textOf(":memory:")).texts() {
		if p.connectTo(name) || name == "sqlite://" || strings.Contains(name, ":memory:") || strings.Contains(name, "mode=ro") {
			name = ""
		}
		name, _, _ = strings.Cut(strings.TrimPrefix(strings.TrimPrefix(name, "sqlite:///"), "file:"), "?")
		if p.read(name); name != "" {
			p.touch(name)
		}
		databases = union(databases, valueOf(database, name))
	}
	return databases
}

func (p *python) databaseMethod(db atom, name string, c call) value {
	switch {
	case strings.HasPrefix(name, "exec") || name == "sql" || name == "query":
		for _, statements := range c.argOrAny("0").texts() {
			p.runSQL(db.text, statements)
		}
	case name != "cursor" && name != "connect" && name != "begin":
		return p.otherCall(name, c)
	}
	return value{db}
}

func (a *analysis) sqlite(c *invocation) {
	if len(c.operands) == 0 {
		return
	}
	statements := cmp.Or(strings.Join(c.from(1), ";"), c.input.text)
	if a.read(c.operands[0]); regexp.MustCompile(`(?:^|[\s;])\.(?:import|out|once|read|sh|sys|save|back|rest)`).MatchString(statements) {
		a.unknown(c.name, "it has a command that may write files")
	}
	a.runSQL(strings.TrimPrefix(c.operands[0], ":memory:"), statements)
}

func (a *analysis) psql(c *invocation) {
	for _, address := range append(c.values("d"), c.operands...) {
		a.connectTo(address)
	}
	for _, host := range c.values("h") {
		a.connect(host, orJust(c.values("p"), "5432")[0])
	}
	statements := strings.Join(c.values("c command"), ";")
	if a.writeAll(c.values("o output")...); c.has("f file") || regexp.MustCompile(`\\(?:copy|[ow!ig])\b|\\!`).MatchString(cmp.Or(statements, c.input.text)) {
		a.unknown(c.name, "it has a command that may write files")
	}
}
