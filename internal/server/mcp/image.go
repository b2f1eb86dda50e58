package mcp

import (
	"bytes"
	"fmt"
	"image"
	_ "image/gif" // to decode them
	"image/jpeg"
	"image/png"
	"net/http"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/image/draw"
	_ "golang.org/x/image/webp" // likewise

	"github.com/countersign/countersign/internal/display"
)

const (
	// maxSide and maxImage bound the pixels and the bytes of an image that a model is sent. Anthropic's API refuses a side of over
	// 8,000 pixels, and one of over 2,000 once a conversation has more than 20 images. Either fails every later request too.
	maxSide  = 2000
	maxImage = 3 << 20
	// maxImageFile and maxPixels bound an image that is scaled down, since it is decoded in memory.
	maxImageFile = 32 << 20
	maxPixels    = 100_000_000
)

// scaling lets one image be decoded at a time.
var scaling sync.Mutex

// imageType returns the media type of an image that models take, or "".
func imageType(start []byte) string {
	kind := http.DetectContentType(start)
	if !slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind) {
		return ""
	}
	return kind
}

// imageContents returns an image as a model can take it. If it had to be scaled down, a note comes first.
func imageContents(name string, data []byte) ([]mcp.Content, error) {
	size, format, err := image.DecodeConfig(bytes.NewReader(data))
	switch {
	case err != nil || size.Width == 0 || size.Height == 0:
		return nil, fmt.Errorf("%.300q is not a valid image: have a block save it again", name)
	case max(size.Width, size.Height) <= maxSide && len(data) <= maxImage:
		return []mcp.Content{&mcp.ImageContent{Data: data, MIMEType: "image/" + format}}, nil
	case int64(size.Width)*int64(size.Height) > maxPixels:
		return nil, fmt.Errorf("%.300q has %d by %d pixels, and the limit is %d million: have a block save a smaller copy", name, size.Width, size.Height, maxPixels/1_000_000)
	}
	scaling.Lock()
	defer scaling.Unlock()
	whole, _, err := image.Decode(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("%.300q cannot be scaled down (%w): have a block save a smaller copy, as a PNG", name, err)
	}
	// Noise may not fit even as a JPEG of that size.
	for side := maxSide; ; side /= 2 {
		small := scaleDown(whole, side)
		if encoded := encodeImage(small, format == "jpeg"); len(encoded) <= maxImage {
			note := fmt.Sprintf("%.300q has %d by %d pixels (%s), which is too large for a model, so it is scaled down to %d by %d. To see its details, have a block crop it.",
				name, size.Width, size.Height, display.Bytes(int64(len(data))), small.Bounds().Dx(), small.Bounds().Dy())
			return []mcp.Content{&mcp.TextContent{Text: note}, &mcp.ImageContent{Data: encoded, MIMEType: imageType(encoded)}}, nil
		}
	}
}

// scaleDown makes an image's longer side at most side pixels, and puts it on white.
func scaleDown(source image.Image, side int) image.Image {
	size := source.Bounds().Size()
	longest := max(size.X, size.Y)
	// BiLinear weighs every pixel, so that thin lines stay, but it needs much memory. The quick scaler does as well for an exact half.
	for left := longest; left >= 2*side; left /= 2 {
		half := source.Bounds().Size().Div(2)
		even := image.Rectangle{Max: image.Pt(max(2*half.X, 1), max(2*half.Y, 1))}.Add(source.Bounds().Min)
		source = scaleOntoWhite(draw.ApproxBiLinear, source, even, half)
	}
	return scaleOntoWhite(draw.BiLinear, source, source.Bounds(), size.Mul(min(side, longest)).Div(longest))
}

func scaleOntoWhite(scaler draw.Scaler, source image.Image, part image.Rectangle, size image.Point) image.Image {
	scaled := image.NewRGBA(image.Rect(0, 0, max(size.X, 1), max(size.Y, 1)))
	draw.Draw(scaled, scaled.Rect, image.White, image.Point{}, draw.Src)
	scaler.Scale(scaled, scaled.Rect, source, part, draw.Over, nil)
	return scaled
}

// encodeImage gives a PNG, or a JPEG for a photograph and for anything else that is too large as a PNG.
func encodeImage(picture image.Image, isPhoto bool) []byte {
	var encoded bytes.Buffer // it takes every write, and the size is one that both formats allow
	if !isPhoto {
		_ = png.Encode(&encoded, picture)
	}
	if isPhoto || encoded.Len() > maxImage {
		encoded.Reset()
		_ = jpeg.Encode(&encoded, picture, &jpeg.Options{Quality: 85})
	}
	return encoded.Bytes()
}
