package ingest

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

// The wire format of a list is protobufPrefix, then a runtime.Unknown that wraps a PodList.
const (
	protobufPrefix                                     = "k8s\x00"
	unknownRawFieldNumber                              = 2
	podListMetadataFieldNumber, podListItemFieldNumber = 1, 2
	// maxFieldBytes is far above the maximum object size in etcd.
	maxFieldBytes = 256 << 20
)

// listPods lists pods and calls trim on each as it is decoded. The typed client would keep several
// copies of the whole response in memory. If the API server cannot stream a list as a watch, that
// would determine the process's peak memory and most of its start-up time.
func listPods(
	ctx context.Context, core rest.Interface, options metav1.ListOptions, trim func(*corev1.Pod) (keep bool),
) (*metainternalversion.List, error) {
	request := core.Get().Resource("pods").VersionedParams(&options, scheme.ParameterCodec)
	body, err := request.SetHeader("Accept", runtime.ContentTypeProtobuf).Stream(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	list, err := decodePods(body, trim)
	if err != nil {
		return nil, fmt.Errorf("cannot read the list of pods: %w", err)
	}
	return list, nil
}

func decodePods(body io.Reader, trim func(*corev1.Pod) (keep bool)) (*metainternalversion.List, error) {
	envelope := bufio.NewReader(body)
	prefix := make([]byte, len(protobufPrefix))
	if _, err := io.ReadFull(envelope, prefix); err != nil || string(prefix) != protobufPrefix {
		return nil, errors.Join(errors.New("the answer is not protobuf"), err)
	}
	for {
		number, size, err := readFieldHeader(envelope)
		if err != nil {
			return nil, err
		}
		field := &io.LimitedReader{R: envelope, N: size}
		if number == unknownRawFieldNumber {
			return decodeItems(field, trim)
		}
		if _, err := io.Copy(io.Discard, field); err != nil {
			return nil, err
		}
	}
}

func decodeItems(message *io.LimitedReader, trim func(*corev1.Pod) (keep bool)) (*metainternalversion.List, error) {
	list, fields := &metainternalversion.List{}, bufio.NewReaderSize(message, 64<<10)
	var data []byte
	for message.N > 0 || fields.Buffered() > 0 {
		number, size, err := readFieldHeader(fields)
		if err != nil {
			return nil, err
		}
		if size > maxFieldBytes {
			return nil, fmt.Errorf("it has an item of %d bytes", size)
		}
		data = slices.Grow(data[:0], int(size))[:size]
		if _, err := io.ReadFull(fields, data); err != nil {
			return nil, err
		}
		switch number {
		case podListMetadataFieldNumber:
			err = list.ListMeta.Unmarshal(data)
		case podListItemFieldNumber:
			pod := &corev1.Pod{}
			if err = pod.Unmarshal(data); err == nil && trim(pod) {
				list.Items = append(list.Items, pod)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return list, nil
}

// readFieldHeader returns the number and length of the next field. runtime.Unknown and PodList
// have only length-delimited fields.
func readFieldHeader(r io.ByteReader) (protowire.Number, int64, error) {
	tag, err := binary.ReadUvarint(r)
	if err != nil {
		return 0, 0, err
	}
	size, err := binary.ReadUvarint(r)
	number, kind := protowire.DecodeTag(tag)
	if err == nil && (kind != protowire.BytesType || int64(size) < 0) {
		err = fmt.Errorf("field %d has no valid length", number)
	}
	return number, int64(size), err
}
