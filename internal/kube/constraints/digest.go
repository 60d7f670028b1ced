package constraints

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// digester hashes a sequence of values. Each value is written with a tag and its length, so that
// different sequences never have the same encoding.
type digester struct {
	buffer    []byte
	labelKeys []string
}

var digesterPool = sync.Pool{New: func() any { return new(digester) }}

func newDigester() *digester { return digesterPool.Get().(*digester) }

// finishDigest returns the hash and puts d back in digesterPool. The caller must not use d again.
func (d *digester) finishDigest() model.Digest {
	sum := sha256.Sum256(d.buffer)
	d.buffer = d.buffer[:0]
	digesterPool.Put(d)
	return model.Digest(sum[:])
}

func (d *digester) writeHeader(tag byte, length int) {
	d.buffer = binary.AppendUvarint(append(d.buffer, tag), uint64(length))
}

func (d *digester) writeNumber(tag byte, n uint64) {
	d.buffer = binary.AppendUvarint(append(d.buffer, tag), n)
}

func (d *digester) writeString(tag byte, text string) {
	d.writeHeader(tag, len(text))
	d.buffer = append(d.buffer, text...)
}

func (d *digester) writeDigest(digest model.Digest) { d.buffer = append(d.buffer, digest[:]...) }

// writeLabels writes the labels for which includeKey returns true, or all labels if includeKey is
// nil.
func (d *digester) writeLabels(labels map[string]string, includeKey func(key string) bool) {
	d.labelKeys = d.labelKeys[:0]
	for key := range labels {
		if includeKey == nil || includeKey(key) {
			d.labelKeys = append(d.labelKeys, key)
		}
	}
	slices.Sort(d.labelKeys)
	for _, key := range d.labelKeys {
		d.writeString('k', key)
		d.writeString('v', labels[key])
	}
}

// protoMessage is a Kubernetes API type. Its encoding is deterministic: map keys are sorted.
type protoMessage interface {
	Size() int
	MarshalToSizedBuffer([]byte) (int, error)
}

func (d *digester) writeMessage(tag byte, m protoMessage) {
	size := m.Size()
	d.writeHeader(tag, size)
	start := len(d.buffer)
	d.buffer = slices.Grow(d.buffer, size)[:start+size]
	_, _ = m.MarshalToSizedBuffer(d.buffer[start:]) // cannot fail for API types
}

func (d *digester) writeMessages[T any, P interface {
	*T
	protoMessage
}](tag byte, list []T) {
	for i := range list {
		d.writeMessage(tag, P(&list[i]))
	}
}
