<!--
  A Franka Emika Panda that holds a peg.
  Kinematics, limits and inertias: franka_ros (franka_description), whose inertias are those
  identified by Gaz, Cognetti, Oliva, Robuffo Giordano and De Luca (2019).
  Joint armature and damping: the values of MuJoCo Menagerie. Only the peg collides.
-->
<mujoco model="panda">
  <compiler angle="radian"/>
  <default>
    <default class="panda">
      <joint armature="0.1" damping="1"/>
      <geom contype="0" conaffinity="0"/>
      <site size=".002" group="4"/>
      <default class="shell"><geom type="capsule" rgba=".93 .93 .92 1"/></default>
      <default class="seam"><geom type="cylinder" rgba=".15 .15 .17 1"/></default>
      <default class="rod">
        <geom type="capsule" size=".003" density="2700" contype="1" friction=".3" rgba=".5 .52 .56 1"/>
      </default>
      <default class="ball">
        <geom type="sphere" size=".01" density="2700" contype="1" friction=".3" rgba="1 .55 .1 1"/>
      </default>
    </default>
  </default>
  <worldbody>
    <body name="link0" childclass="panda">
      <inertial mass="0.629769" pos="-0.041018 -0.00014 0.049974"
          fullinertia="0.00315 0.00388 0.004285 8.2904e-07 0.00015 8.2299e-06"/>
      <geom class="shell" type="box" pos="-.04 0 .03" size=".11 .085 .03"/>
      <geom class="shell" fromto="-.05 0 .06 0 0 .07" size="0.065"/>
      <geom class="seam" fromto="0 0 .134 0 0 .142" size="0.058"/>
      <body name="link1" pos="0 0 0.333">
        <inertial mass="4.970684" pos="0.003875 0.002081 -0.04762"
            fullinertia="0.70337 0.70661 0.009117 -0.000139 0.006772 0.019169"/>
        <joint name="joint1" range="-2.8973 2.8973" actuatorfrcrange="-87 87"/>
        <geom class="shell" fromto="0 0 -.17 0 0 -.12" size="0.056"/>
        <geom class="shell" fromto="0 0 -.12 0 -.045 0" size="0.055"/>
        <geom class="shell" fromto="0 -.06 0 0 -.02 0" size="0.058"/>
        <geom class="seam" fromto="0 -.004 0 0 .004 0" size="0.059"/>
        <body name="link2" pos="0 0 0" quat="1 -1 0 0">
          <inertial mass="0.646926" pos="-0.003141 -0.02872 0.003495"
              fullinertia="0.007962 0.02811 0.025995 -0.003925 0.010254 0.000704"/>
          <joint name="joint2" range="-1.7628 1.7628" actuatorfrcrange="-87 87"/>
          <geom class="shell" fromto="0 0 .02 0 0 .06" size="0.058"/>
          <geom class="shell" fromto="0 0 .045 0 -.12 0" size="0.055"/>
          <geom class="shell" fromto="0 -.12 0 0 -.18 0" size="0.056"/>
          <geom class="seam" fromto="0 -.19 0 0 -.198 0" size="0.057"/>
          <body name="link3" pos="0 -0.316 0" quat="1 1 0 0">
            <inertial mass="3.228604" pos="0.027518 0.039252 -0.066502"
                fullinertia="0.037242 0.036155 0.01083 -0.004761 -0.011396 -0.012805"/>
            <joint name="joint3" range="-2.8973 2.8973" actuatorfrcrange="-87 87"/>
            <geom class="shell" fromto="0 0 -.11 0 0 -.08" size="0.055"/>
            <geom class="shell" fromto="0 0 -.08 .0825 .04 0" size="0.05"/>
            <geom class="shell" fromto=".0825 .02 0 .0825 .05 0" size="0.053"/>
            <geom class="seam" fromto=".0825 -.004 0 .0825 .004 0" size="0.054"/>
            <body name="link4" pos="0.0825 0 0" quat="1 1 0 0">
              <inertial mass="3.587895" pos="-0.05317 0.104419 0.027454"
                  fullinertia="0.025853 0.019552 0.028323 0.007796 -0.001332 0.008641"/>
              <joint name="joint4" range="-3.0718 -0.0698" actuatorfrcrange="-87 87"/>
              <geom class="shell" fromto="0 0 .02 0 0 .05" size="0.053"/>
              <geom class="shell" fromto="0 0 .04 -.0825 .08 0" size="0.05"/>
              <geom class="shell" fromto="-.0825 .08 0 -.0825 .11 0" size="0.054"/>
              <geom class="seam" fromto="-.0825 .12 0 -.0825 .128 0" size="0.055"/>
              <body name="link5" pos="-0.0825 0.384 0" quat="1 -1 0 0">
                <inertial mass="1.225946" pos="-0.011953 0.041065 -0.038437"
                    fullinertia="0.035549 0.029474 0.008627 -0.002117 -0.004037 0.000229"/>
                <joint name="joint5" range="-2.8973 2.8973" actuatorfrcrange="-12 12"/>
                <geom class="shell" fromto="0 0 -.245 0 0 -.21" size="0.054"/>
                <geom class="shell" fromto="0 .02 -.2 0 .08 -.1" size="0.032"/>
                <geom class="shell" fromto="0 .08 -.1 0 .08 0" size="0.028"/>
                <geom class="shell" fromto="0 .04 0 0 .07 0" size="0.046"/>
                <geom class="seam" fromto="0 .012 0 0 .02 0" size="0.047"/>
                <body name="link6" pos="0 0 0" quat="1 1 0 0">
                  <inertial mass="1.666555" pos="0.060149 -0.014117 -0.010517"
                      fullinertia="0.001964 0.004354 0.005433 0.000109 -0.001158 0.000341"/>
                  <joint name="joint6" range="-0.0175 3.7525" actuatorfrcrange="-12 12"/>
                  <geom class="shell" fromto="0 0 -.01 0 0 .01" size="0.045"/>
                  <geom class="shell" fromto="0 0 0 .088 .01 0" size="0.04"/>
                  <geom class="shell" fromto=".088 .035 0 .088 -.03 0" size="0.043"/>
                  <body name="link7" pos="0.088 0 0" quat="1 1 0 0">
                    <inertial mass="0.735522" pos="0.010517 -0.004252 0.061597"
                        fullinertia="0.012516 0.010027 0.004815 -0.000428 -0.001196 -0.000741"/>
                    <joint name="joint7" range="-2.8973 2.8973" actuatorfrcrange="-12 12"/>
                    <geom class="seam" fromto="0 0 .05 0 0 .058" size="0.045"/>
                    <geom class="shell" type="cylinder" fromto="0 0 .058 0 0 .092" size=".044"/>
                    <geom class="seam" fromto="0 0 .092 0 0 .107" size="0.032"/>
                    <site name="flange" pos="0 0 .107"/>
                    <!-- A bent rod with a ball at its tip, so that it can reach under a hood. -->
                    <body name="peg" pos="0 0 .107">
                      <geom class="rod" fromto="0 0 0 0 0 .03" contype="0"/>
                      <geom class="rod" name="shank" fromto="0 0 .03 .2 0 .03"/>
                      <geom class="rod" name="finger" fromto=".2 0 .03 .2 0 .125"/>
                      <geom class="ball" name="knob" pos=".2 0 .03"/>
                      <geom class="ball" name="ball" pos=".2 0 .135" contype="3"/>
                      <site name="tip" pos=".2 0 .135"/>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="joint1" ctrlrange="-87 87"/>
    <motor joint="joint2" ctrlrange="-87 87"/>
    <motor joint="joint3" ctrlrange="-87 87"/>
    <motor joint="joint4" ctrlrange="-87 87"/>
    <motor joint="joint5" ctrlrange="-12 12"/>
    <motor joint="joint6" ctrlrange="-12 12"/>
    <motor joint="joint7" ctrlrange="-12 12"/>
  </actuator>
</mujoco>
