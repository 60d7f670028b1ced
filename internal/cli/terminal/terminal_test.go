package terminal

import (
	"strings"
	"testing"
)

func TestControlCharactersInTextAreEscaped(t *testing.T) {
	p := &Page{UsesColor: true}
	p.AddLine(StyleRed.Text("a\x1b]0;title\a\r\n\u009b\u202e\x9bé"))
	expected := "\x1b[31m" + `a\u001b]0;title\u0007\u000d \u009b\u202e` + "\ufffdé\x1b[0m\n"
	if actual := p.String(); actual != expected {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}

func TestColorPreservesAlignmentAndWrappingPreservesIndent(t *testing.T) {
	const expected = `A       C
└─ one  1
2       two
Label  one two three four five
       six
`
	for _, p := range []*Page{NewPage(&strings.Builder{}), {UsesColor: true}} {
		p.Width = 30
		p.AddTable(0, []string{"A", "EMPTY", "C"},
			[][]Text{{StyleRed.Text("└─ one"), {}, StylePlain.Text("1")}, {StylePlain.Text("2"), {}, StyleBold.Text("two")}})
		p.AddLabeledText(7, StyleBold.Text("Label"), StylePlain.Text("one two three four five six"))
		unstyled := strings.NewReplacer("\x1b[0m", "", "\x1b[1m", "", "\x1b[2m", "", "\x1b[31m", "").Replace(p.String())
		if unstyled != expected || (unstyled != p.String()) != p.UsesColor {
			t.Errorf("with colour %t: got\n%s", p.UsesColor, p)
		}
	}
}
