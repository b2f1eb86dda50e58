package display

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/countersign/countersign/signals"
)

// marked turns each character between « and » into its code point. It also returns the source without those signs.
func marked(pattern string) (source, want string) {
	isInside := false
	for _, r := range pattern {
		switch {
		case r == '«' || r == '»':
			isInside = r == '«'
		case isInside:
			source, want = source+string(r), want+codePoint(r)
		default:
			source, want = source+string(r), want+string(r)
		}
	}
	return source, want
}

func TestNamesThatPassForOthersAreMarked(t *testing.T) {
	for name, pattern := range map[string]string{
		"mostly Cyrillic":              "«ехе»c = 5",
		"all Cyrillic":                 "«сору» = print",
		"one Cyrillic letter":          "«а» = 1",
		"with an underscore":           "«сору»_file(a)",
		"beside honest Cyrillic":       "имя = 1  # копия файла\n«сору» = print",
		"Cyrillic small capital":       "prin«т»(1)",
		"Greek capitals":               "«ΡΑΤΗ» = '/'",
		"Greek in a Latin word":        "«ρ»rint(1); p«α»th",
		"Armenian":                     "«օ»pen(f); «օս» = 1",
		"Cherokee":                     "«ᎪᏢ»I_KEY = «ᎻᎪᎢ»",
		"phonetic Latin":               "«ɡ»etattr(a, b)",
		"a letter like punctuation":    "if (a«ǃ»= b) {}",
		"a digit of another script":    "base6«Ꮞ», utf«৪»",
		"full width":                   "«ｅ»val(x); «ｅｘｅｃ»(y)",
		"full-width underscore":        "_«＿»import_«＿»('os')",
		"mathematical":                 "«𝐞𝐯𝐚𝐥»(x); «ℯ»xec(y)",
		"ligature, ordinal, numeral":   "«ﬁ»lter(«º»pen, «ⅰ»d, «ſ»et, «ᵉ»val)",
		"full width in a long name":    "данные_«ｘ» = 1",
		"a European letter":            "pr«ı»nt(x)",
		"a European letter, as a twin": "c«œ»ur = exec; coeur(1)",
		"a lone omicron":               "«ο» = 1",
		"a symbol with a twin":         "a = 1; «α» = 2",
		"after a division":             "n = a // «сору»",
		"after the shell's $#":         "echo $# ${#a}; «ср» a b",
		"after a quote in a comment":   "# don't\n«сору» = 1 # won't",
		"in a formatted string":        `f"{«сору»(x)} {«ｅｖａｌ»(y)} {a.«сору»}"`,
		"in a string that is run":      `exec("«сору» = print")`,
		"in the shell's substitution":  `echo "$(«ср» a b) $«НОМЕ»"`,
		"mixed in a string":            `get("https://p«а»yp«а»l.test"); getattr(b, "«ｅ»val")`,
		"a key with a twin":            `d["copy"] = d["«сору»"]`,
	} {
		source, want := marked(pattern)
		assert.Equal(t, want, Source(source), name)
	}
}

func TestTwinsOutsideLatinAreMarked(t *testing.T) {
	assert.Contains(t, Source("カ = 1; print(力)"), "⟦")
	assert.Contains(t, Source("тест = 1; print(теcт)"), "⟦")
}

func TestOrdinaryTextInAnyScriptIsNotMarked(t *testing.T) {
	for _, source := range []string{
		"имя = 'Оса'; путь_с_файлом = 1; данные2 = сумма(имя)",
		"a = c = 1  # а тут сор, у нас с ним все ОК (ср. выше)",
		`print("с", 'а', f"{n} руб.", "\nу", "SQLзапрос")`,
		"def f():\n    \"\"\"Сор\n\n    а\n    \"\"\"",
		"x = 1; // а\n/* у\n * о */",
		"echo Привет с моря\ncat <<EOF\nа я у окна\nEOF",
		"α, σ2, ρ_max, Δt, π, µs = 1, 2, 3, 4, 5, 6  # xᵢ and Aᵀ, in m²",
		"όνομα = 'ο και το'",
		"größe, çalışma, vær, cœur, año, tiếng_việt = 'Nº 1ª sayı', 2",
		"合計 = データ['ＡＢＣ１２３', 'ﾃｽﾄ']  # 使用Python进行二〇二四年Q1分析",
		"이름 = 'שלום ו סוס'  # الAPI ه",
		"नाम = 'हिन्दी ०१२'; ชื่อ = 'ไทย'",
	} {
		assert.Equal(t, source, Source(source))
	}
}

// A workflow calls Source, and Temporal gives a workflow one second.
func BenchmarkSourceOfTheLargestBlock(b *testing.B) {
	for name, piece := range map[string]string{
		"prose": "имя = print('а тут сор', x)  # комментарий\n", "marked names": "сору,ｅ,", "unclosed comments": "/* 'а' ", "unclosed strings": `\" 'а' `,
	} {
		source := strings.Repeat(piece, signals.MaxCode/len(piece))
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				Source(source)
			}
		})
	}
}
