package config

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCredentialsFromTheEnvironmentAreTakenAsTheyAre(t *testing.T) {
	t.Setenv("VSPHERE_USER", `CORP\name`)
	t.Setenv("VSPHERE_PASSWORD", ` "a#b;c=\n' `)
	c := mustRead(t, edited("user", "#", "password", "#"))
	require.Equal(t, `CORP\name`, c.VCenter.User)
	require.Equal(t, ` "a#b;c=\n' `, c.VCenter.Password.Reveal())
	require.Empty(t, c.Warnings)
}

func TestTheEnvironmentReplacesGlobalButNoVCentersOwnCredentials(t *testing.T) {
	text := clean + "[VirtualCenter \"other\"]\n[Global]\nuser = shared\npassword = hunter3\n"
	c, err := ParseAllIn("vsphere.conf", []byte(text), func(name string) string { return map[string]string{"VSPHERE_PASSWORD": "hunter4"}[name] })
	require.NoError(t, err)
	require.Equal(t, cleanConfig().VCenter, c.Several[0])
	require.Equal(t, VCenter{Host: "other", Port: 443, User: "shared", Password: "hunter4"}, c.Several[1])
	require.Equal(t, []string{"vsphere.conf:11: the variable VSPHERE_PASSWORD replaces this password; remove one of them"}, c.Warnings)
}

func TestAPasswordWithALineBreakIsNeverTried(t *testing.T) {
	t.Setenv("VSPHERE_PASSWORD", "hunter2\n")
	_, err := read(edited("password", "#"))
	require.ErrorContains(t, err, "VSPHERE_PASSWORD holds a line break")
	require.NotContains(t, err.Error(), "hunter2")
}
