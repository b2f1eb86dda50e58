package code

import "strings"

// Language turns a tag, in any letter case, into its usual name.
func Language(tag string) string {
	tag = strings.ToLower(strings.TrimSpace(tag))
	switch tag {
	case "py", "python3", "py3":
		return "python"
	case "shell":
		return "sh"
	case "powershell", "ps1":
		return "pwsh"
	}
	return tag
}
