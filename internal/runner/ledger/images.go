package ledger

// AddImage records the hash of an image's contents.
func (l *Ledger) AddImage(id, contents string) error {
	return l.exec(`INSERT OR IGNORE INTO images VALUES (?, ?)`, id, contents)
}

// SameImage reports whether two IDs are known to name the same contents.
func (l *Ledger) SameImage(a, b string) (bool, error) {
	if a == b {
		return true, nil
	}
	matches, err := one[int](l, `SELECT count(*) FROM images a JOIN images b USING (contents) WHERE a.id = ? AND b.id = ?`, a, b)
	return matches > 0, err
}
