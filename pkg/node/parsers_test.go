package node

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/internal/filesystem"
)

const someUUID = "6000c29123456789abcdef0123456789"

// requireSpelledIn checks that an identity was read from the input whole, and not made up or cut from a longer one.
func requireSpelledIn(t *testing.T, uuid, input string) {
	require.Regexp(t, "^[0-9a-f]{32}$", uuid)
	require.Equal(t, uuid, strings.ToLower(strings.NewReplacer("-", "", " ", "").Replace(input)))
}

func FuzzProductSerial(f *testing.F) {
	for _, seed := range []string{"VMware-42 0e 3f 74 ea 84 f9 a2-77 36 61 06 bb 5d bf 6b\n", "VMware-42 0e", "Not Specified\n", someUUID} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, serial string) {
		if uuid, ok := parseProductSerial(serial); ok {
			require.Regexp(t, "^.{8}-.{4}-.{4}-.{4}-.{12}$", uuid)
			require.Contains(t, serial, "VMware-")
			requireSpelledIn(t, strings.ReplaceAll(uuid, "-", ""), strings.TrimSpace(serial)[len("VMware-"):])
		}
	})
}

func FuzzWWID(f *testing.F) {
	for _, seed := range []string{"naa." + someUUID + "\n", "naa." + someUUID[:16], "naa." + someUUID + "00", "eui." + someUUID, "t10.ATA"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, wwid string) {
		if uuid, ok := parseWWID(wwid); ok {
			require.Contains(t, wwid, "naa.")
			requireSpelledIn(t, uuid, strings.TrimSpace(wwid)[len("naa."):])
		}
	})
}

func FuzzUnitSerial(f *testing.F) {
	for _, seed := range []string{"\x00\x80\x00\x20" + someUUID, "\x00\x80\xff\xff" + someUUID, "\x00\x83\x00\x20" + someUUID, "\x00\x80"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, page []byte) {
		if uuid, ok := parseUnitSerial(page); ok {
			require.EqualValues(t, 0x80, page[1])
			requireSpelledIn(t, uuid, strings.TrimRight(string(page[4:][:int(page[2])<<8|int(page[3])]), "\x00"))
		}
	})
}

func FuzzDeviceIdentification(f *testing.F) {
	raw, _ := hex.DecodeString(someUUID)
	for _, seed := range []string{"\x00\x83\x00\x14\x01\x03\x00\x10" + string(raw), "\x00\x83\xff\xff\x01\x03\x00\xff", "\x00\x83"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, page []byte) {
		if uuid, ok := parseDeviceIdentification(page); ok {
			require.Len(t, uuid, 32)
			require.Contains(t, hex.EncodeToString(page), "10"+uuid)
		}
	})
}

func FuzzEveryUUIDIsReadBack(f *testing.F) {
	f.Add(uint64(0x6000c29123456789), uint64(0))
	f.Fuzz(func(t *testing.T, high, low uint64) {
		want := fmt.Sprintf("%016x%016x", high, low)
		raw, _ := hex.DecodeString(want)
		wwid, _ := parseWWID("naa." + want + "\n")
		unit, _ := parseUnitSerial([]byte("\x00\x80\x00\x22" + strings.ToUpper(want) + " \x00"))
		bios, _ := parseProductSerial(fmt.Sprintf("VMware-% x-% x\n", raw[:8], raw[8:]))
		// The name of the disk's port comes first, and is not the disk's.
		asked, _ := parseDeviceIdentification([]byte("\x00\x83\x00\x28\x01\x13\x00\x10the name of port\x01\x03\x00\x10" + string(raw) + "\x00\x00"))
		require.Equal(t, []string{want, want, want, want}, []string{wwid, unit, asked, strings.ReplaceAll(bios, "-", "")})
	})
}

func FuzzBlankCheckReadsInsideTheDiskAndReachesBothEnds(f *testing.F) {
	for _, size := range []int64{mib, 5*mib + 512, 1 << 30, 62 << 40} {
		f.Add(size)
	}
	f.Fuzz(func(t *testing.T, size int64) {
		if size < mib {
			return
		}
		first, last := size, int64(0)
		for _, e := range telltaleExtents(size) {
			require.Zero(t, (e.offset|e.length)%blockSize)
			first, last = min(first, e.offset), max(last, e.offset+e.length)
		}
		require.Equal(t, []int64{0, size - size%blockSize}, []int64{first, last})
	})
}

func TestMkfsXFSIsToldOnlyOfFeaturesThatItKnows(t *testing.T) {
	for version, last := range map[string]string{
		"5.0.0": "rmapbt=0", "5.13.0": "inobtcount=0", "6.1.0": "nrext64=0", "6.12.0": "parent=0", "7.0.1": "metadir=0",
	} {
		args, err := xfsArguments("mkfs.xfs version "+version+"\n", filesystem.Format{})
		require.NoError(t, err)
		require.Contains(t, args[len(args)-1], last)
	}
	_, err := xfsArguments("something else", filesystem.Format{})
	require.Error(t, err)
}
