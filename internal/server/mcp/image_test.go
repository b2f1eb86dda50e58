package mcp

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"image"
	"image/color"
	"image/gif"
	"image/jpeg"
	"image/png"
	"math/rand/v2"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func asPNG(t *testing.T, picture image.Image) []byte {
	var data bytes.Buffer
	require.NoError(t, (&png.Encoder{CompressionLevel: png.BestSpeed}).Encode(&data, picture))
	return data.Bytes()
}

// scaled returns what a model gets for an image that is too large.
func scaled(t *testing.T, data []byte) (note string, picture image.Image) {
	contents, err := imageContents("f", data)
	require.NoError(t, err)
	require.Len(t, contents, 2)
	sent := contents[1].(*mcp.ImageContent)
	picture, format, err := image.Decode(bytes.NewReader(sent.Data))
	require.NoError(t, err)
	assert.Equal(t, "image/"+format, sent.MIMEType)
	assert.LessOrEqual(t, len(sent.Data), maxImage)
	return contents[0].(*mcp.TextContent).Text, picture
}

func TestATallFigureIsScaledDownAndKeepsItsThinLines(t *testing.T) {
	tall := image.NewNRGBA(image.Rect(0, 0, 682, 9289)) // transparent
	for x := range 682 {
		tall.Set(x, 4001, color.Black)
	}
	note, picture := scaled(t, asPNG(t, tall))
	assert.Regexp(t, "682 by 9289 pixels.*scaled down to 146 by 2000", note)
	require.Equal(t, image.Pt(146, 2000), picture.Bounds().Size())
	gray := func(y int) uint8 { return color.GrayModel.Convert(picture.At(70, y)).(color.Gray).Y }
	assert.EqualValues(t, 255, gray(0))
	assert.Less(t, min(gray(860), gray(861), gray(862)), uint8(240))
}

func TestEveryKindOfLargeImageIsMadeToFit(t *testing.T) {
	wide := image.NewPaletted(image.Rect(0, 0, 9000, 1), color.Palette{color.White})
	var asJPEG, asGIF bytes.Buffer
	require.NoError(t, jpeg.Encode(&asJPEG, wide, nil))
	require.NoError(t, gif.Encode(&asGIF, wide, nil))
	for _, data := range [][]byte{asJPEG.Bytes(), asGIF.Bytes()} {
		_, picture := scaled(t, data)
		assert.Equal(t, image.Pt(2000, 1), picture.Bounds().Size())
	}
	noise := image.NewNRGBA(image.Rect(0, 0, 1200, 1200))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise.Pix)
	_, picture := scaled(t, asPNG(t, noise))
	assert.Equal(t, noise.Rect, picture.Bounds())
}

func TestOtherImagesAreSentAsTheyAreOrRefused(t *testing.T) {
	data := asPNG(t, image.NewGray(image.Rect(0, 0, maxSide, 3)))
	contents, err := imageContents("f", data)
	require.NoError(t, err)
	assert.Equal(t, []mcp.Content{&mcp.ImageContent{Data: data, MIMEType: "image/png"}}, contents)

	_, err = imageContents("f", data[:20])
	assert.ErrorContains(t, err, "not a valid image")
	binary.BigEndian.PutUint32(data[20:], 1_000_000) // its height, and then its header's checksum
	binary.BigEndian.PutUint32(data[29:], crc32.ChecksumIEEE(data[12:29]))
	_, err = imageContents("f", data)
	assert.ErrorContains(t, err, "the limit is 100 million")
}
