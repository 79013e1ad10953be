// Package fleet tests the Controller service over several simulated vCenters.
package fleet
