// Package terminal formats command output as styled lines and tables (Page), and escapes control
// characters in untrusted text to prevent terminal escape injection (EscapeControlCharacters).
package terminal

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// EscapeControlCharacters replaces control characters, bidirectional controls and Unicode line and paragraph
// separators with \uXXXX, except for newlines. It uses JSON's escape syntax, so escaped JSON
// remains valid.
func EscapeControlCharacters(text string) string {
	var b strings.Builder
	for _, r := range text {
		if r != '\n' && unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			fmt.Fprintf(&b, `\u%04x`, r)
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// NewEscapingWriter returns a writer that applies EscapeControlCharacters to each write to out.
func NewEscapingWriter(out io.Writer) io.Writer { return escapingWriter{out} }

type escapingWriter struct{ writer io.Writer }

func (e escapingWriter) Write(data []byte) (int, error) {
	if _, err := io.WriteString(e.writer, EscapeControlCharacters(string(data))); err != nil {
		return 0, err
	}
	return len(data), nil
}

// Style is an ANSI SGR parameter, which sets the colour or intensity of text.
type Style string

// The values of Style.
const (
	StylePlain  Style = ""
	StyleBold   Style = "1"
	StyleFaint  Style = "2"
	StyleRed    Style = "31"
	StyleGreen  Style = "32"
	StyleYellow Style = "33"
)

// Text is a single-line, escaped string with one Style.
type Text struct {
	style Style
	text  string
}

// Text returns text in style s, with newlines and tabs replaced by spaces and other control
// characters escaped.
func (s Style) Text(text string) Text {
	return Text{s, EscapeControlCharacters(strings.NewReplacer("\n", " ", "\t", " ").Replace(text))}
}

// Textf is like Text, but formats its arguments with fmt.Sprintf.
func (s Style) Textf(format string, args ...any) Text { return s.Text(fmt.Sprintf(format, args...)) }

func (t Text) width() int { return utf8.RuneCountInString(t.text) }

// Page is a buffer of formatted output lines.
type Page struct {
	UsesColor bool
	// Width is the column at which text is wrapped. 0 disables wrapping.
	Width int

	lines strings.Builder
}

// NewPage returns an empty Page. Colour and wrapping are enabled only if out is a terminal.
func NewPage(out io.Writer) *Page {
	p := &Page{}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		p.UsesColor = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
		p.Width, _, _ = term.GetSize(int(file.Fd())) // 0 if unknown
	}
	return p
}

func (p *Page) String() string { return p.lines.String() }

// AddLine adds a line of texts, with spaces between them.
func (p *Page) AddLine(texts ...Text) {
	var parts []string
	for _, t := range texts {
		if t.text != "" {
			parts = append(parts, p.applyStyle(t))
		}
	}
	p.writeLine(strings.Join(parts, " "))
}

// AddBlankLine adds an empty line, unless the page is empty.
func (p *Page) AddBlankLine() {
	if p.lines.Len() > 0 {
		p.writeLine("")
	}
}

// AddLabeledText adds label, followed by text. Every line of the wrapped text starts at column indent.
func (p *Page) AddLabeledText(indent int, label, text Text) {
	p.addWrappedText(p.padTextRight(label, indent), indent, text)
}

func (p *Page) addWrappedText(prefix string, indent int, text Text) {
	for _, line := range wrapText(text.text, p.Width-indent) {
		p.writeLine(prefix + p.applyStyle(Text{text.style, line}))
		prefix = strings.Repeat(" ", indent)
	}
}

// AddTable adds headings and rows as aligned columns. It omits columns whose cells are all empty,
// and wraps the last column.
func (p *Page) AddTable(indent int, headings []string, rows [][]Text) {
	widths, headerRow := make([]int, len(headings)), make([]Text, len(headings))
	for i, heading := range headings {
		for _, row := range rows {
			if row[i].text != "" {
				widths[i] = max(widths[i], row[i].width(), len(heading))
			}
		}
		headerRow[i] = StyleFaint.Text(heading)
	}
	for _, row := range append([][]Text{headerRow}, rows...) {
		prefix, usedWidth, last := strings.Repeat(" ", indent), indent, len(row)-1
		for i, cell := range row[:last] {
			if widths[i] > 0 {
				prefix, usedWidth = prefix+p.padTextRight(cell, widths[i]+2), usedWidth+widths[i]+2
			}
		}
		if widths[last] == 0 {
			p.writeLine(prefix)
		} else {
			p.addWrappedText(prefix, usedWidth, row[last])
		}
	}
}

func (p *Page) writeLine(line string) { p.lines.WriteString(strings.TrimRight(line, " ") + "\n") }

func (p *Page) padTextRight(t Text, width int) string {
	return p.applyStyle(t) + strings.Repeat(" ", max(width-t.width(), 0))
}

func (p *Page) applyStyle(t Text) string {
	if !p.UsesColor || t.style == StylePlain || t.text == "" {
		return t.text
	}
	return "\x1b[" + string(t.style) + "m" + t.text + "\x1b[0m"
}

func wrapText(text string, width int) []string {
	const minWidth = 20
	if width < minWidth {
		return []string{text}
	}
	lines := []string{""}
	for word := range strings.FieldsSeq(text) {
		switch last := &lines[len(lines)-1]; {
		case *last == "":
			*last = word
		case utf8.RuneCountInString(*last+word) < width:
			*last += " " + word
		default:
			lines = append(lines, word)
		}
	}
	return lines
}
