package embedded

import (
	"runtime"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
)

// Each call to Temporal gets a new goroutine, whose stack is copied at every doubling on the way down through
// the interceptors: a tenth of the server's work. Decoding the request comes first, while there is little to copy.
func init() { encoding.RegisterCodecV2(roomyCodec{encoding.GetCodecV2(proto.Name)}) }

type roomyCodec struct{ encoding.CodecV2 }

func (c roomyCodec) Unmarshal(data mem.BufferSlice, into any) error {
	growStack()
	return c.CodecV2.Unmarshal(data, into)
}

//go:noinline
func growStack() {
	var room [40 << 10]byte
	runtime.KeepAlive(&room)
}
