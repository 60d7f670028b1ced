package scenario

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxDecompressedBytes = 128 << 20

var errDecompressedSize = errors.New("the decompressed size exceeds maxDecompressedBytes")

// openContent returns a reader for the UTF-8 content of a file, which may be gzip-compressed or
// have a byte order mark. It decompresses on demand, so that a parser can reject the content early.
// After an error, the reader returns the same error at every read.
func openContent(text []byte) (*bufio.Reader, error) {
	var content io.Reader = bytes.NewReader(text)
	if bytes.HasPrefix(text, []byte("\x1f\x8b")) {
		gzipReader, err := gzip.NewReader(content)
		if err != nil {
			return nil, err
		}
		content = &decompressedSizeLimiter{in: gzipReader}
	}
	return bufio.NewReaderSize(transform.NewReader(content, unicode.BOMOverride(transform.Nop)), maxSWFLineBytes), nil
}

// decompressedSizeLimiter returns errDecompressedSize once in has produced more than
// maxDecompressedBytes.
type decompressedSizeLimiter struct {
	in        io.Reader
	byteCount int
}

func (l *decompressedSizeLimiter) Read(buffer []byte) (int, error) {
	n, err := l.in.Read(buffer)
	l.byteCount += n
	if l.byteCount > maxDecompressedBytes {
		return 0, errDecompressedSize
	}
	return n, err
}

// reportReadError records err, an error of openContent or of its reader.
func (f *fileParser) reportReadError(err error) {
	if errors.Is(err, errDecompressedSize) {
		f.reportFileError("simulate a part of it", "the file unpacks to more than %d MiB", maxDecompressedBytes>>20)
	} else {
		f.reportFileError("fetch or pack it again", "the gzip file is damaged: %v", err)
	}
}
